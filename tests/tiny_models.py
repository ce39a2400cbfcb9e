"""Random-weight models of the real library classes, saved to disk so that the product's own code loads them."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

CORPUS = [
    "a red green blue yellow white circle square triangle cross on the left right at the top bottom",
    "face house cat a blank screen system user assistant Describe this image",
]
CHAT = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
THINKING_CHAT = CHAT + "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}


def tokenizer(special=(), **options):
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=420,
        special_tokens=["<pad>", "<|im_start|>", "<|im_end|>", *special],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    core.train_from_iterator(CORPUS, trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<pad>", eos_token="<|im_end|>", **options
    )


def save(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return str(folder)


def chat_model(folder, family="Llama"):
    torch.manual_seed(0)
    words = tokenizer(chat_template=THINKING_CHAT if family == "Qwen3" else CHAT)
    # Wide initial weights let soft tokens steer a model that has learned nothing.
    sizes = SIZES | {"hidden_size": 64, "num_key_value_heads": 1, "head_dim": 32}
    config = getattr(transformers, f"{family}Config")(vocab_size=len(words), initializer_range=0.15, **sizes)
    # Saved in bf16, as the published chat models are.
    return save(folder, words, getattr(transformers, f"{family}ForCausalLM")(config).bfloat16())


def text_encoder(folder):
    torch.manual_seed(0)
    words = tokenizer(model_max_length=128)
    config = transformers.BertConfig(vocab_size=len(words), initializer_range=0.2, **SIZES)
    return save(folder, words, transformers.BertModel(config))


def image_encoder(folder):
    torch.manual_seed(0)
    config = transformers.Dinov2Config(image_size=28, patch_size=7, initializer_range=0.2, **SIZES)
    processor = transformers.BitImageProcessor(size={"shortest_edge": 28}, crop_size={"height": 28, "width": 28})
    return save(folder, processor, transformers.Dinov2Model(config))
