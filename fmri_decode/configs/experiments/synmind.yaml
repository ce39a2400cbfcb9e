# SynMind's Table III. It needs nsd.h5 in the working folder, with the captions of `annotate --method mimevis`.
data:
  nsd: {store: nsd.h5, config: [nsd], title: NSD}
methods:
  synmind: {config: [synmind], title: SynMind}
  synmind-semantic: {config: [synmind-semantic], title: SynMind*}
seeds: [0]
metrics: [pixels, alexnet, inception, clip, effnet, swav]
slurm: {nodes: 1, ntasks_per_node: 4, gpus_per_node: 4, cpus_per_task: 8, mem: "0"}
tables:
  table-III:
    title: Pictures reconstructed from NSD
    published: [nsd]
    scores:
      pixcorr: PixCorr
      ssim: SSIM
      alexnet2: AlexNet(2)
      alexnet5: AlexNet(5)
      inception: Inception
      clip: CLIP
      effnet_b: EffNet-B
      swav: SwAV
