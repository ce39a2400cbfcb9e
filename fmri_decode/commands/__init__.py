"""Each command of `decode-cli` is a module here, with a function ``main(arguments)`` and a line in `cli.COMMANDS`.

A command imports torch, h5py and Lightning only after it has parsed its arguments, so that `--help` answers at once.
The exception is those built on LightningCLI, whose options come from the classes that they build. `common` and
`training` hold what several commands share.
"""
