from fmri_decode.cli import main

raise SystemExit(main())
