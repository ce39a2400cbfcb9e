# Published scores, under this package's names. Rows are as the sources print them; none was reproduced here.
# A row is shown only if its `test_set` is ours, and its frame_ssim only if our frames have the size of its `frames`.
nsd:
  source: SynMind's Table III (mean of subjects 1, 2, 5 and 7); captions from BrainHub (subject 1)
  described: a store from `prepare nsd`
  test_set: {importer: nsd}
  differs: of Gu et al., MindDiffuser and BrainDiffuser are as SynMind prints them, which may have exchanged PixCorr and SSIM
  rows:
    MindReader: {scores: {inception: 0.782}}
    Gu et al.: {scores: {pixcorr: 0.325, ssim: 0.15, effnet_b: 0.862, swav: 0.465}}
    SDRecon: {scores: {alexnet2: 0.83, alexnet5: 0.83, inception: 0.76, clip: 0.77}}
    DREAM: {scores: {pixcorr: 0.274, ssim: 0.328, alexnet2: 0.939, alexnet5: 0.967, inception: 0.934, clip: 0.941, effnet_b: 0.645, swav: 0.418}}
    UMBRAE: {scores: {pixcorr: 0.283, ssim: 0.341, alexnet2: 0.955, alexnet5: 0.97, inception: 0.917, clip: 0.935, effnet_b: 0.7, swav: 0.393}}
    MindBridge: {scores: {pixcorr: 0.151, ssim: 0.263, alexnet2: 0.877, alexnet5: 0.955, inception: 0.924, clip: 0.947, effnet_b: 0.712, swav: 0.418}}
    NeuralDiffuser: {scores: {pixcorr: 0.318, ssim: 0.299, alexnet2: 0.953, alexnet5: 0.983, inception: 0.954, clip: 0.954, effnet_b: 0.663, swav: 0.401}}
    MindDiffuser: {scores: {pixcorr: 0.354, ssim: 0.278, clip: 0.765}}
    BrainDiffuser: {scores: {pixcorr: 0.356, ssim: 0.254, alexnet2: 0.942, alexnet5: 0.962, inception: 0.872, clip: 0.915, effnet_b: 0.775, swav: 0.423}}
    MindTuner: {scores: {pixcorr: 0.322, ssim: 0.421, alexnet2: 0.958, alexnet5: 0.988, inception: 0.956, clip: 0.938, effnet_b: 0.612, swav: 0.34}}
    NeuroPictor: {scores: {pixcorr: 0.229, ssim: 0.375, alexnet2: 0.965, alexnet5: 0.984, inception: 0.945, clip: 0.933, effnet_b: 0.639, swav: 0.35}}
    MindAligner:
      differs: is trained on one hour of each subject
      scores: {pixcorr: 0.206, ssim: 0.414, alexnet2: 0.856, alexnet5: 0.913, inception: 0.83, clip: 0.812, effnet_b: 0.802, swav: 0.463}
    MindEye:
      scores: {pixcorr: 0.309, ssim: 0.323, alexnet2: 0.947, alexnet5: 0.978, inception: 0.938, clip: 0.941, effnet_b: 0.645, swav: 0.367}
    MindEye2:
      differs: is scored on all 1,000 shared pictures, and blends a quarter of its blurry reconstruction into each
      scores: {pixcorr: 0.322, ssim: 0.431, alexnet2: 0.961, alexnet5: 0.986, inception: 0.954, clip: 0.93, effnet_b: 0.619, swav: 0.344}
    SynMind:
      differs: seems, in its published code, to refine its pictures with SDXL, which our preset does not
      scores: {pixcorr: 0.285, ssim: 0.407, alexnet2: 0.965, alexnet5: 0.988, inception: 0.978, clip: 0.969, effnet_b: 0.57, swav: 0.34}
    SynMind*:
      scores: {pixcorr: 0.096, ssim: 0.309, alexnet2: 0.779, alexnet5: 0.899, inception: 0.972, clip: 0.969, effnet_b: 0.609, swav: 0.413}
    UMBRAE's captions:
      differs: are for subject 1 alone, on 982 pictures
      scores: {bleu1: 59.44, bleu4: 19.03, meteor: 19.45, rouge_l: 43.71, cider: 61.06, spice: 12.79}
    BrainCap:
      differs: is for subject 1 alone, on 982 pictures
      scores: {bleu1: 55.96, bleu4: 14.51, meteor: 16.68, rouge_l: 40.69, cider: 41.3, spice: 9.06}
cc2017:
  source: MindShot's Table 1
  described: the fixed clips of a store from `prepare cc2017`
  test_set: {importer: cc2017, synthetic: false}
  rows:
    Kupershmidt et al.:
      test_set: {clip_seconds: 2}
      scores: {video_2way: 0.768, frame_2way: 0.769, frame_ssim: 0.14}
    f-CVGAN:
      test_set: {clip_seconds: 2}
      scores: {video_2way: 0.777, frame_2way: 0.721, frame_ssim: 0.108}
    Mind-Animator:
      test_set: {clip_seconds: 2}
      scores: {video_2way: 0.83, frame_2way: 0.805, frame_ssim: 0.321}
    MindVideo:
      test_set: {clip_seconds: 2}
      frames: 256 x 256
      scores: {video_2way: 0.847, video_50way: 0.197, frame_2way: 0.796, frame_50way: 0.174, frame_ssim: 0.176}
    NeuroClips:
      test_set: {clip_seconds: 2}
      scores: {video_2way: 0.834, video_50way: 0.22, frame_2way: 0.806, frame_50way: 0.203, frame_ssim: 0.39}
    GLFA:
      test_set: {clip_seconds: 2}
      frames: 576 x 320
      scores: {video_2way: 0.841, video_50way: 0.182, frame_2way: 0.775, frame_50way: 0.116, frame_ssim: 0.173}
    MindShot:
      frames: 576 x 320
      test_set: {clip_seconds: 6}
      scores: {video_2way: 0.891, video_50way: 0.235, frame_2way: 0.8, frame_50way: 0.206, frame_ssim: 0.244}
cc2017-syn:
  source: MindShot's Table 1, on its own synthetic clips, which are other draws than ours
  described: the synthetic clips of `--config cc2017-syn`
  test_set: {importer: cc2017, synthetic: true}
  rows:
    MindVideo:
      scores: {video_2way: 0.813, video_50way: 0.164, frame_2way: 0.78, frame_50way: 0.107, frame_ssim: 0.107}
    GLFA:
      scores: {video_2way: 0.877, video_50way: 0.181, frame_2way: 0.752, frame_50way: 0.087, frame_ssim: 0.124}
    MindShot:
      frames: 576 x 320
      scores: {video_2way: 0.889, video_50way: 0.235, frame_2way: 0.781, frame_50way: 0.14, frame_ssim: 0.196}
webvid-syn:
  source: MindShot's Table 1, on its own synthetic clips, which are other draws than ours
  described: the synthetic clips of `--config webvid-syn`
  test_set: {importer: webvid, synthetic: true}
  rows:
    MindVideo:
      scores: {video_2way: 0.788, video_50way: 0.117, frame_2way: 0.735, frame_50way: 0.122, frame_ssim: 0.095}
    GLFA:
      scores: {video_2way: 0.8, video_50way: 0.109, frame_2way: 0.727, frame_50way: 0.092, frame_ssim: 0.108}
    MindShot:
      frames: 576 x 320
      scores: {video_2way: 0.819, video_50way: 0.122, frame_2way: 0.803, frame_50way: 0.138, frame_ssim: 0.129}
webvid:
  source: MindShot's Table 9
  described: the clips of a store from `prepare webvid`
  test_set: {importer: webvid, synthetic: false}
  rows:
    MindVideo: {scores: {video_2way: 0.736, video_50way: 0.075, frame_2way: 0.76, frame_50way: 0.109, frame_ssim: 0.097}}
    GLFA: {scores: {video_2way: 0.806, video_50way: 0.118, frame_2way: 0.809, frame_50way: 0.173, frame_ssim: 0.188}}
    MindShot:
      frames: 576 x 320
      scores: {video_2way: 0.79, video_50way: 0.135, frame_2way: 0.817, frame_50way: 0.183, frame_ssim: 0.145}
mindshot-2:
  source: MindShot's Table 2, on its own synthetic clips, which are other draws than ours
  described: the synthetic clips of `--config webvid-syn`
  test_set: {importer: webvid, synthetic: true}
  rows:
    No boundary predictor: {scores: {clip_text: 0.177, video_2way: 0.814, video_50way: 0.112}}
    MindShot: {scores: {clip_text: 0.304, segmentation_acc: 0.685, segmentation_ari: 0.683, segmentation_nmi: 0.69, video_2way: 0.819, video_50way: 0.122}}
mindshot-3:
  source: MindShot's Table 3, on its own synthetic clips, which are other draws than ours
  described: the synthetic clips of `--config cc2017-syn`
  test_set: {importer: cc2017, synthetic: true}
  rows:
    GLFA: {scores: {video_2way: 0.844, video_50way: 0.151, frame_2way: 0.703, frame_50way: 0.06}}
    GLFA with the predictor: {scores: {video_2way: 0.864, video_50way: 0.192, frame_2way: 0.722, frame_50way: 0.093}}
    MindVideo: {scores: {video_2way: 0.786, video_50way: 0.119, frame_2way: 0.75, frame_50way: 0.108}}
    MindVideo with the predictor: {scores: {video_2way: 0.824, video_50way: 0.153, frame_2way: 0.793, frame_50way: 0.118}}
mindshot-4:
  source: MindShot's Table 4
  described: the 6 s clips of a store from `prepare cc2017`
  test_set: {importer: cc2017, synthetic: false, clip_seconds: 6}
  differs: seem to be of subject 1 alone, as their full model has that subject's scores in Table 12
  rows:
    No caption loss: {scores: {clip_text: 0.312, segmentation_mean: 0.414, video_2way: 0.863, video_50way: 0.191, frame_2way: 0.759, frame_50way: 0.087}}
    No alignment: {scores: {clip_text: 0.336, segmentation_mean: 0.439, video_2way: 0.872, video_50way: 0.2, frame_2way: 0.75, frame_50way: 0.091}}
    MindShot: {scores: {clip_text: 0.345, segmentation_mean: 0.477, video_2way: 0.893, video_50way: 0.221, frame_2way: 0.801, frame_50way: 0.172}}
mindshot-5:
  source: MindShot's Table 5, on its own synthetic clips, which are other draws than ours
  described: the synthetic clips of `--config webvid-syn`
  test_set: {importer: webvid, synthetic: true}
  rows:
    From fMRI tokens: {scores: {video_2way: 0.81, video_50way: 0.097, frame_2way: 0.79, frame_50way: 0.13}}
    MindShot: {scores: {video_2way: 0.822, video_50way: 0.147, frame_2way: 0.815, frame_50way: 0.181}}
    From both: {scores: {video_2way: 0.809, video_50way: 0.108, frame_2way: 0.821, frame_50way: 0.171}}
mindshot-6:
  source: MindShot's Table 6
  described: the 6 s clips of a store from `prepare cc2017`
  test_set: {importer: cc2017, synthetic: false, clip_seconds: 6}
  rows:
    Real clips: {scores: {clip_text: 0.342, segmentation_mean: 0.446, video_2way: 0.862, video_50way: 0.2, frame_2way: 0.783, frame_50way: 0.126}}
    Half synthetic: {scores: {clip_text: 0.356, segmentation_mean: 0.453, video_2way: 0.867, video_50way: 0.208, frame_2way: 0.785, frame_50way: 0.138}}
    Mostly synthetic: {scores: {clip_text: 0.36, segmentation_mean: 0.475, video_2way: 0.874, video_50way: 0.227, frame_2way: 0.8, frame_50way: 0.141}}
    Synthetic clips: {scores: {clip_text: 0.349, segmentation_mean: 0.428, video_2way: 0.849, video_50way: 0.172, frame_2way: 0.776, frame_50way: 0.137}}
mindshot-7:
  source: MindShot's Table 7, on its own synthetic clips, which are other draws than ours
  described: the synthetic clips of `--config webvid-syn`
  test_set: {importer: webvid, synthetic: true}
  rows:
    GLFA: {scores: {video_2way: 0.825, video_50way: 0.11, frame_2way: 0.699, frame_50way: 0.09}}
    GLFA with the predictor: {scores: {video_2way: 0.825, video_50way: 0.128, frame_2way: 0.744, frame_50way: 0.138}}
    MindVideo: {scores: {video_2way: 0.792, video_50way: 0.112, frame_2way: 0.76, frame_50way: 0.069}}
    MindVideo with the predictor: {scores: {video_2way: 0.816, video_50way: 0.136, frame_2way: 0.762, frame_50way: 0.118}}
mindshot-8:
  source: MindShot's Table 8
  described: the 6 s clips of a store from `prepare cc2017`
  test_set: {importer: cc2017, synthetic: false, clip_seconds: 6}
  differs: seem to be of subject 1 alone, as their full model has that subject's scores in Table 12
  rows:
    MindShot: {scores: {clip_text: 0.356, video_2way: 0.893, video_50way: 0.221, frame_2way: 0.801, frame_50way: 0.172}}
    Cuts one scan off: {scores: {clip_text: 0.345, video_2way: 0.881, video_50way: 0.24, frame_2way: 0.796, frame_50way: 0.128}}
    Cuts two scans off: {scores: {clip_text: 0.332, video_2way: 0.877, video_50way: 0.202, frame_2way: 0.796, frame_50way: 0.136}}
mindshot-10:
  source: MindShot's Table 10, on its own synthetic clips, which are other draws than ours
  described: the synthetic clips of `--config webvid-syn`
  test_set: {importer: webvid, synthetic: true}
  rows:
    Alignment alone: {scores: {clip_text: 0.283}}
    No caption loss: {scores: {clip_text: 0.28}}
    Caption loss alone: {scores: {clip_text: 0.302}}
    No noise prediction: {scores: {clip_text: 0.313}}
    No alignment: {scores: {clip_text: 0.3}}
    MindShot: {scores: {clip_text: 0.336}}
mindshot-11:
  source: MindShot's Table 11
  described: the 6 s clips of a store from `prepare cc2017`
  test_set: {importer: cc2017, synthetic: false, clip_seconds: 6}
  differs: seem to be of subject 1 alone, as their full model has that subject's scores in Table 12
  rows:
    No boundary predictor: {scores: {clip_text: 0.171, video_2way: 0.822, video_50way: 0.173, frame_2way: 0.75, frame_50way: 0.094}}
    No caption loss: {scores: {clip_text: 0.312, video_2way: 0.863, video_50way: 0.191, frame_2way: 0.759, frame_50way: 0.087}}
    MindShot: {scores: {clip_text: 0.345, video_2way: 0.893, video_50way: 0.221, frame_2way: 0.801, frame_50way: 0.172}}
mindshot-12:
  source: MindShot's Table 12
  described: the 6 s clips of a store from `prepare cc2017`
  test_set: {importer: cc2017, synthetic: false, clip_seconds: 6}
  rows:
    Subject 1: {scores: {clip_text: 0.345, segmentation_mean: 0.477, video_2way: 0.893, video_50way: 0.221, frame_2way: 0.801, frame_50way: 0.172}}
    Subject 2: {scores: {clip_text: 0.317, segmentation_mean: 0.438, video_2way: 0.853, video_50way: 0.207, frame_2way: 0.761, frame_50way: 0.124}}
    Subject 3: {scores: {clip_text: 0.341, segmentation_mean: 0.44, video_2way: 0.874, video_50way: 0.192, frame_2way: 0.771, frame_50way: 0.128}}
mindshot-13:
  source: MindShot's Table 13, on its own synthetic clips, which are other draws than ours
  described: the synthetic clips of `--config webvid-syn`
  test_set: {importer: webvid, synthetic: true}
  rows:
    Subject 1: {scores: {clip_text: 0.295, segmentation_mean: 0.484, video_2way: 0.798, video_50way: 0.142, frame_2way: 0.812, frame_50way: 0.169}}
    Subject 2: {scores: {clip_text: 0.301, segmentation_mean: 0.503, video_2way: 0.825, video_50way: 0.137, frame_2way: 0.813, frame_50way: 0.145}}
    Subject 3: {scores: {clip_text: 0.316, segmentation_mean: 0.518, video_2way: 0.837, video_50way: 0.138, frame_2way: 0.817, frame_50way: 0.136}}
    Subject 4: {scores: {clip_text: 0.308, segmentation_mean: 0.517, video_2way: 0.829, video_50way: 0.173, frame_2way: 0.811, frame_50way: 0.15}}
    Subject 5: {scores: {clip_text: 0.303, segmentation_mean: 0.506, video_2way: 0.819, video_50way: 0.141, frame_2way: 0.819, frame_50way: 0.155}}
mindshot-14-cc2017:
  source: MindShot's Table 14
  described: the 6 s clips of a store from `prepare cc2017`
  test_set: {importer: cc2017, synthetic: false, clip_seconds: 6}
  differs: may be of only 204 captions, drawn at random
  rows:
    MindShot: {scores: {bleu1: 22.3, rouge_l: 25.6, cider: 16.2, spice: 14.6}}
mindshot-14-cc2017-syn:
  source: MindShot's Table 14, on its own synthetic clips, which are other draws than ours
  described: the synthetic clips of `--config cc2017-syn`
  test_set: {importer: cc2017, synthetic: true}
  differs: may be of only 204 captions, drawn at random
  rows:
    MindShot: {scores: {bleu1: 26.4, rouge_l: 25.8, cider: 17.0, spice: 14.5}}
mindshot-14-webvid:
  source: MindShot's Table 14
  described: the clips of a store from `prepare webvid`
  test_set: {importer: webvid, synthetic: false}
  differs: may be of only 204 captions, drawn at random
  rows:
    MindShot: {scores: {bleu1: 25.9, rouge_l: 25.9, cider: 16.5, spice: 15.5}}
mindshot-14-webvid-syn:
  source: MindShot's Table 14, on its own synthetic clips, which are other draws than ours
  described: the synthetic clips of `--config webvid-syn`
  test_set: {importer: webvid, synthetic: true}
  differs: may be of only 204 captions, drawn at random
  rows:
    MindShot: {scores: {bleu1: 24.8, rouge_l: 27.3, cider: 20.9, spice: 16.2}}
