# MindShot's Tables 1 to 14. It needs cc2017.h5, webvid.h5 and GLFA's pretrained encoder in the working folder.
data:
  cc2017: {store: cc2017.h5, config: [cc2017], options: &blip {data.captions: keyframe}, title: CC2017}
  cc2017-syn: {store: cc2017.h5, config: [cc2017-syn], options: *blip, title: CC2017-Syn}
  webvid: {store: webvid.h5, config: [webvid], options: *blip, title: fMRI-WebVid}
  webvid-syn: {store: webvid.h5, config: [webvid-syn], options: *blip, title: fMRI-WebVid-Syn}

methods:
  mindvideo: &mindvideo
    title: MindVideo
    config: [mindvideo]
    per_subject: true
    stages:
      - {config: [stages/mindvideo-1]}
      - {config: [stages/mindvideo-2]}
      - {config: [stages/mindvideo-3]}
      - {}
  glfa: &glfa
    title: GLFA
    config: [glfa]
    stages:
      - {config: [stages/glfa-1], options: &pretrained {model.encoder.weights: ./pretrained-fmri-encoder.pth}}
      - {}
  # The ablations share no validation score, so all of them, and the full model, are taken at their last step.
  mindshot: &mindshot {title: MindShot, config: [mindshot], options: {<<: *pretrained, model.monitor: last}}

  mindvideo-sbp:
    <<: *mindvideo
    title: MindVideo with the predictor
    config: [mindvideo-sbp]
    data: &synthetic [cc2017-syn, webvid-syn]
  glfa-sbp: {<<: *glfa, title: GLFA with the predictor, config: [glfa-sbp], data: *synthetic}

  no-boundary:
    <<: *mindshot
    title: No boundary predictor
    config: [mindshot, ablations/no-boundary]
    data: &ablated [cc2017, webvid-syn]
  no-caption: {<<: *mindshot, title: No caption loss, config: [mindshot, ablations/no-caption], data: *ablated}
  no-align: {<<: *mindshot, title: No alignment, config: [mindshot, ablations/no-align], data: *ablated}
  # Table 10 scores only the captions, so these render nothing.
  no-noise: &captions-only
    <<: *mindshot
    title: No noise prediction
    config: [mindshot, ablations/no-noise]
    options: {<<: *pretrained, model.monitor: last, model.renderer: none}
    data: [webvid-syn]
  caption-alone:
    <<: *captions-only
    title: Caption loss alone
    config: [mindshot, ablations/no-align, ablations/no-noise]
  align-alone:
    <<: *captions-only
    title: Alignment alone
    config: [mindshot, ablations/no-caption, ablations/no-noise]

  # These four reuse the fit of mindshot.
  prompt-fmri: {<<: *mindshot, title: From fMRI tokens, config: [mindshot, ablations/prompt-fmri], data: [webvid-syn]}
  prompt-both: {<<: *mindshot, title: From both, config: [mindshot, ablations/prompt-both], data: [webvid-syn]}
  jitter-1: {<<: *mindshot, title: Cuts one scan off, config: [mindshot, ablations/jitter-1], data: [cc2017]}
  jitter-2: {<<: *mindshot, title: Cuts two scans off, config: [mindshot, ablations/jitter-2], data: [cc2017]}

  # Table 6 tests on the real clips, and its row of real training clips is mindshot itself.
  data-balanced: &mixed
    <<: *mindshot
    title: Half synthetic
    stages: [{options: {data.synthesis: &splices {share: 0.5, ratios: [[0, 4], [1, 3], [2, 2], [3, 1]], seconds: 6, n_train: 20000}}}]
    data: [cc2017]
  data-augmented: {<<: *mixed, title: Mostly synthetic, stages: [{options: {data.synthesis: {<<: *splices, share: 0.8}}}]}
  data-synthetic: {<<: *mixed, title: Synthetic clips, stages: [{options: {data.synthesis: {<<: *splices, share: 1}}}]}

seeds: [0]
metrics: [shots, clip_text, ngrams, spice, frames, frame_n_way, video_n_way]
slurm: {nodes: 1, ntasks_per_node: 4, gpus_per_node: 4, cpus_per_task: 8, mem: "0"}

tables:
  table-01: &compared
    title: Video reconstructed from real and synthetic clips
    data: [cc2017, cc2017-syn, webvid-syn]
    methods: [mindvideo, glfa, mindshot]
    against: {mindshot: glfa, glfa: mindvideo}
    published: [cc2017, cc2017-syn, webvid-syn]
    scores:
      <<: &video {video_2way: Video 2-way, video_50way: Video 50-way, frame_2way: Frame 2-way, frame_50way: Frame 50-way}
      frame_ssim: SSIM
  table-02:
    title: With and without the boundary predictor, on fMRI-WebVid-Syn
    data: [webvid-syn]
    methods: [no-boundary, mindshot]
    published: [mindshot-2]
    scores:
      clip_text: CLIP
      segmentation_acc: ACC
      segmentation_ari: ARI
      segmentation_nmi: NMI
      video_2way: Video 2-way
      video_50way: Video 50-way
  table-03: &predictor
    title: The boundary predictor in the baselines, on CC2017-Syn
    data: [cc2017-syn]
    methods: [glfa, glfa-sbp, mindvideo, mindvideo-sbp]
    against: {glfa-sbp: glfa, mindvideo-sbp: mindvideo}
    published: [mindshot-3]
    scores: *video
  table-04:
    title: The caption and alignment losses, on CC2017
    data: [cc2017]
    methods: [no-caption, no-align, mindshot]
    against: mindshot
    published: [mindshot-4]
    scores: &all
      clip_text: CLIP
      segmentation_mean: Seg
      video_2way: Video 2-way
      video_50way: Video 50-way
      frame_2way: Frame 2-way
      frame_50way: Frame 50-way
  table-05:
    title: What the generator is given, on fMRI-WebVid-Syn
    data: [webvid-syn]
    methods: [prompt-fmri, mindshot, prompt-both]
    against: mindshot
    published: [mindshot-5]
    scores: *video
  table-06:
    title: Training on real and synthetic clips, tested on CC2017's real ones
    data: [cc2017]
    methods: [mindshot, data-balanced, data-augmented, data-synthetic]
    published: [mindshot-6]
    scores: *all
  table-07:
    <<: *predictor
    title: The boundary predictor in the baselines, on fMRI-WebVid-Syn
    data: [webvid-syn]
    published: [mindshot-7]
  table-08:
    title: Cuts that are moved, on CC2017
    data: [cc2017]
    methods: [mindshot, jitter-1, jitter-2]
    published: [mindshot-8]
    scores: &captions-and-video
      clip_text: CLIP
      video_2way: Video 2-way
      video_50way: Video 50-way
      frame_2way: Frame 2-way
      frame_50way: Frame 50-way
  table-09: {<<: *compared, title: Video reconstructed from fMRI-WebVid's single shots, data: [webvid], published: [webvid]}
  table-10:
    title: The losses, on fMRI-WebVid-Syn
    data: [webvid-syn]
    methods: [align-alone, no-caption, caption-alone, no-noise, no-align, mindshot]
    against: mindshot
    published: [mindshot-10]
    scores: {clip_text: CLIP}
  table-11:
    title: The boundary predictor and the caption loss, on CC2017
    data: [cc2017]
    methods: [no-boundary, no-caption, mindshot]
    against: mindshot
    published: [mindshot-11]
    scores: *captions-and-video
  table-12: &subjects
    title: Each subject of CC2017
    data: [cc2017]
    methods: [mindshot]
    by_subject: true
    published: [mindshot-12]
    scores: *all
  table-13: {<<: *subjects, title: Each subject of fMRI-WebVid-Syn, data: [webvid-syn], published: [mindshot-13]}
  table-14:
    title: The decoded captions
    methods: [mindshot]
    published: [mindshot-14-cc2017, mindshot-14-cc2017-syn, mindshot-14-webvid, mindshot-14-webvid-syn]
    scores: {bleu1: BLEU-1, rouge_l: ROUGE-L, cider: CIDEr, spice: SPICE}

figures:
  cc2017: &figure {data: cc2017, methods: [mindvideo, glfa, mindshot]}
  cc2017-syn: {<<: *figure, data: cc2017-syn}
  webvid: {<<: *figure, data: webvid}
  webvid-syn: {<<: *figure, data: webvid-syn}
  training: {kind: curves, data: webvid-syn, methods: [mindshot, no-boundary, no-caption, no-align]}
