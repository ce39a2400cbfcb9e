"""Name each method of captioning, and the model that it uses unless it is given another."""

DEFAULT_MODELS = {"keyframe": "Salesforce/blip2-opt-2.7b", "mimevis": "Qwen/Qwen2-VL-2B-Instruct"}
