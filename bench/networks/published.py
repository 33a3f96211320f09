"""Architectures from timm and Hugging Face's transformers, made small, with random weights.

Each library is imported only if it is used, since that takes seconds.
"""

from __future__ import annotations

from torch import Tensor, nn

from networks.case import (
    ADAMW,
    CLIPPED_ADAMW,
    SGD,
    Case,
    Sizes,
    image_classifier,
    language_model,
    text_classifier,
)


def timm_efficientnet(sizes: Sizes) -> Case:
    """TinyNet-D, a shallow EfficientNet: squeeze-and-excitation, SiLU and 5x5 depthwise kernels."""
    import timm

    size, classes = sizes.between("image", 64, 128, 8), sizes.between("classes", 10, 200)
    model = timm.create_model("tinynet_d", num_classes=classes)
    return image_classifier(model, sizes.batch(2e5 / size**2), size, classes, SGD)


def timm_swin(sizes: Sizes) -> Case:
    """A Swin transformer: attention in shifted windows, with a learned bias."""
    from timm.models import SwinTransformer

    window, heads = sizes.between("window", 4, 7), sizes.between("heads", 2, 3)
    size, width, classes = 16 * window, 32 * heads, sizes.between("classes", 10, 200)
    model = SwinTransformer(
        size,
        num_classes=classes,
        embed_dim=width,
        depths=(2, 2),
        num_heads=(heads, 2 * heads),
        window_size=window,
        drop_path_rate=0,
    )
    return image_classifier(model, sizes.batch(6e8 / (size * width) ** 2), size, classes, ADAMW)


class Logits(nn.Module):
    """Calls a model of transformers, and returns its logits."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.model(input_ids=tokens, attention_mask=mask).logits


def hf_gpt2(sizes: Sizes) -> Case:
    """GPT-2, with tied embeddings and dropout."""
    from transformers import GPT2Config, GPT2LMHeadModel

    heads, length = sizes.between("heads", 3, 5), sizes.between("length", 96, 256, 8)
    vocabulary, p = sizes.between("vocabulary", 2000, 6000), sizes.dropout(0.1)
    config = GPT2Config(
        vocab_size=vocabulary,
        n_positions=length,
        n_embd=64 * heads,
        n_layer=2,
        n_head=heads,
        resid_pdrop=p,
        embd_pdrop=p,
        attn_pdrop=p,
        bos_token_id=0,
        eos_token_id=0,
        use_cache=False,
    )
    batch = sizes.batch(3600 / (length * heads))
    return language_model(Logits(GPT2LMHeadModel(config)), batch, length, vocabulary, CLIPPED_ADAMW)


def hf_roberta(sizes: Sizes) -> Case:
    """RoBERTa with a classification head."""
    from transformers import RobertaConfig, RobertaForSequenceClassification

    heads, length = sizes.between("heads", 4, 8), sizes.between("length", 48, 140)
    vocabulary, p = sizes.between("vocabulary", 4000, 10000), sizes.dropout(0.1)
    config = RobertaConfig(
        vocab_size=vocabulary,
        hidden_size=32 * heads,
        num_hidden_layers=3,
        num_attention_heads=heads,
        intermediate_size=128 * heads,
        hidden_dropout_prob=p,
        attention_probs_dropout_prob=p,
    )
    model = Logits(RobertaForSequenceClassification(config))
    return text_classifier(model, sizes.batch(8000 / (length * heads)), length, vocabulary, 2)


def hf_qwen3(sizes: Sizes) -> Case:
    """Qwen3, which also has RMS norms on its queries and keys."""
    from transformers import Qwen3Config, Qwen3ForCausalLM

    heads, length = sizes.among("heads", [4, 6]), sizes.between("length", 96, 256, 8)
    vocabulary = sizes.between("vocabulary", 2000, 6000)
    config = Qwen3Config(
        vocab_size=vocabulary,
        hidden_size=48 * heads,
        intermediate_size=144 * heads,
        num_hidden_layers=2,
        num_attention_heads=heads,
        num_key_value_heads=2,
        head_dim=64,
        use_cache=False,
    )
    batch = sizes.batch(4500 / (length * heads))
    return language_model(Logits(Qwen3ForCausalLM(config)), batch, length, vocabulary, ADAMW)


NETWORKS = [timm_efficientnet, timm_swin, hf_gpt2, hf_roberta, hf_qwen3]
