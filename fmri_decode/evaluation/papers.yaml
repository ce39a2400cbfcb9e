# Published scores, under this package's names. Rows are as the sources print them; none was reproduced here.
# A row is shown only if its `test_set` is ours, and its frame_ssim only if our frames have the size of its `frames`.
nsd:
  source: SynMind's Table III (mean of subjects 1, 2, 5 and 7); captions from BrainHub (subject 1)
  described: a store from `prepare nsd`
  test_set: {importer: nsd}
  rows:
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
    UMBRAE:
      differs: is for subject 1 alone, on 982 pictures
      scores: {bleu1: 59.44, bleu4: 19.03, meteor: 19.45, rouge_l: 43.71, cider: 61.06, spice: 12.79}
    BrainCap:
      differs: is for subject 1 alone, on 982 pictures
      scores: {bleu1: 55.96, bleu4: 14.51, meteor: 16.68, rouge_l: 40.69, cider: 41.3, spice: 9.06}
cc2017:
  source: MindShot's Table 1
  described: the fixed clips of a store from `prepare cc2017`
  test_set: {importer: cc2017, synthetic: false}
  rows:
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
      scores: {video_2way: 0.819, video_50way: 0.122, frame_2way: 0.803, frame_50way: 0.138, frame_ssim: 0.129}
