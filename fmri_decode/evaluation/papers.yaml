# Published scores, under this package's names. Rows are as the sources print them; none was reproduced here.
nsd:
  source: SynMind's Table III (mean of subjects 1, 2, 5 and 7); captions from BrainHub (subject 1)
  rows:
    MindEye: {pixcorr: .309, ssim: .323, alexnet2: .947, alexnet5: .978, inception: .938, clip: .941, effnet_b: .645, swav: .367}
    MindEye2: {pixcorr: .322, ssim: .431, alexnet2: .961, alexnet5: .986, inception: .954, clip: .930, effnet_b: .619, swav: .344}
    SynMind: {pixcorr: .285, ssim: .407, alexnet2: .965, alexnet5: .988, inception: .978, clip: .969, effnet_b: .570, swav: .340}
    SynMind*: {pixcorr: .096, ssim: .309, alexnet2: .779, alexnet5: .899, inception: .972, clip: .969, effnet_b: .609, swav: .413}
    UMBRAE: {bleu1: 59.44, bleu4: 19.03, meteor: 19.45, rouge_l: 43.71, cider: 61.06, spice: 12.79}
    BrainCap: {bleu1: 55.96, bleu4: 14.51, meteor: 16.68, rouge_l: 40.69, cider: 41.30, spice: 9.06}
cc2017:
  source: MindShot's Table 1. It scores clips of 6 s and the others of 2 s, and the rows' kinds of SSIM may differ
  rows:
    MindVideo: {video_2way: .847, video_50way: .197, frame_2way: .796, frame_50way: .174, frame_ssim: .176}
    NeuroClips: {video_2way: .834, video_50way: .220, frame_2way: .806, frame_50way: .203, frame_ssim: .390}
    GLFA: {video_2way: .841, video_50way: .182, frame_2way: .775, frame_50way: .116, frame_ssim: .173}
    MindShot: {video_2way: .891, video_50way: .235, frame_2way: .800, frame_50way: .206, frame_ssim: .244}
cc2017-syn:
  source: MindShot's Table 1, on its own synthetic clips
  rows:
    MindVideo: {video_2way: .813, video_50way: .164, frame_2way: .780, frame_50way: .107, frame_ssim: .107}
    GLFA: {video_2way: .877, video_50way: .181, frame_2way: .752, frame_50way: .087, frame_ssim: .124}
    MindShot: {video_2way: .889, video_50way: .235, frame_2way: .781, frame_50way: .140, frame_ssim: .196}
webvid-syn:
  source: MindShot's Table 1, on its own synthetic clips
  rows:
    MindVideo: {video_2way: .788, video_50way: .117, frame_2way: .735, frame_50way: .122, frame_ssim: .095}
    GLFA: {video_2way: .800, video_50way: .109, frame_2way: .727, frame_50way: .092, frame_ssim: .108}
    MindShot: {video_2way: .819, video_50way: .122, frame_2way: .803, frame_50way: .138, frame_ssim: .129}
