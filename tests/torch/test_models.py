"""Other libraries' models, patched. Each library is optional."""

import copy
import os
import statistics

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

import siluet.torch as st
from checks import DOORS, saved_bytes
from support import run_python

pytestmark = pytest.mark.filterwarnings("ignore")


def torchvision_efficientnet():
    return pytest.importorskip("torchvision").models.efficientnet_b0(
        dropout=0, stochastic_depth_prob=0
    )


def timm_efficientnet():
    return pytest.importorskip("timm").create_model("efficientnet_b0")


def yolo():
    os.environ["YOLO_OFFLINE"] = "true"
    return pytest.importorskip("ultralytics.nn.tasks").DetectionModel("yolo11n.yaml", verbose=False)


VISION = [torchvision_efficientnet, timm_efficientnet, yolo]


def flat(tensors):
    return torch.cat([t.flatten().double() for t in tree_leaves(tensors) if t is not None])


def distance(actual, expected):
    return float((flat(actual) - flat(expected)).norm() / flat(expected).norm())


@pytest.mark.parametrize("make", VISION)
def test_vision_models_train_alike_in_less_memory(make):
    plain = make().double().train()  # in float32, rounding alone soon parts two runs
    x = torch.randn(4, 3, 96, 96, dtype=torch.float64)
    runs = []
    for model in (st.patch(copy.deepcopy(plain)), plain):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
        losses = []
        for _ in range(3):
            out, saved = saved_bytes(model, x, parameters=model.parameters())
            losses.append((flat(out) - 1).square().mean())
            optimizer.zero_grad()
            losses[-1].backward()
            optimizer.step()
        runs.append((saved, losses, [p.grad for p in model.parameters()], list(model.buffers())))
    (our_bytes, *ours), (their_bytes, *theirs) = runs
    assert max(map(distance, ours, theirs)) < 1e-8
    assert our_bytes <= 0.75 * their_bytes


@pytest.mark.parametrize("make", VISION)
def test_vision_models_in_float32_are_as_near_to_float64(device, make):
    plain = make().train().to(device)
    x = torch.randn(4, 3, 96, 96).to(device, memory_format=torch.channels_last)

    def gradients(model, x):
        (flat(model(x)) - 1).square().mean().backward()
        return [p.grad for p in model.parameters()]

    exact = gradients(copy.deepcopy(plain).double(), x.double())
    ours = gradients(st.patch(copy.deepcopy(plain)), x)
    assert distance(ours, exact) <= 2 * distance(gradients(plain, x), exact)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_yolo_can_still_fold_its_norms(mode):
    plain, x = yolo().eval(), torch.rand(1, 3, 96, 96)
    patched = st.patch(copy.deepcopy(plain))
    patched.fuse(verbose=False)
    with mode():
        assert distance(patched(x), plain(x)) < 1e-5
        found = st.report(patched, torch.rand(1, 3, 320, 320))
    assert (set(found.elements["fused"]), found.share > 0.95) == (
        {"silu", "convolution + silu"},
        True,
    )


def test_yolo_trains_fused_twice_and_its_checkpoint_needs_no_siluet(tmp_path):
    pytest.importorskip("ultralytics")
    code = f"""
import os, pickle, zipfile
os.environ.update(YOLO_OFFLINE="true", YOLO_VERBOSE="false", YOLO_CONFIG_DIR="{tmp_path}")
os.chdir("{tmp_path}")
import siluet.torch as st, torch, ultralytics.data.utils
from PIL import Image
os.mkdir("images"), os.mkdir("labels")
for i in range(2):
    Image.effect_noise((64, 64), 60).convert("RGB").save(f"images/{{i}}.png")
    open(f"labels/{{i}}.txt", "w").write("0 0.5 0.5 0.4 0.4")
open("data.yaml", "w").write("path: {tmp_path}\\ntrain: images\\nval: images\\nnames: [noise]")
ultralytics.data.utils.check_font = lambda *_: None  # It would download one.

yolo, shares = st.patch(ultralytics.YOLO("yolo11n.yaml")), []
assert b"siluet" not in pickle.dumps(yolo)
measure = lambda trainer: shares.append(st.report(trainer.model, torch.rand(2, 3, 256, 256)).share)
yolo.add_callback("on_train_batch_end", measure)
for _ in range(2):
    yolo.train(data="data.yaml", epochs=1, imgsz=64, batch=2, workers=0, plots=False, amp=False)
    with zipfile.ZipFile(yolo.trainer.last) as file:
        assert not any(b"siluet" in file.read(name) for name in file.namelist() if ".pkl" in name)
print([share > 0.99 for share in shares])
"""
    run = run_python("-c", code)
    assert run.stdout.endswith("[True, True]\n"), run.stdout + run.stderr


def language_model(kind, **settings):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1, "vocab_size": 50}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 32, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(kind, use_cache=False, **sizes | settings)
    return transformers.AutoModel.from_config(config), torch.randint(1, 50, (4, 32))


def autoencoder():
    model = pytest.importorskip("diffusers").AutoencoderKL(block_out_channels=(32,))
    return model, torch.randn(2, 3, 16, 16)


def residual_layer():
    return pytest.importorskip("torchvision").models.resnet50().layer1, torch.randn(2, 64, 8, 8)


OTHER_MODELS = {
    "LLaMA": lambda: language_model("llama"),
    "Gemma 3": lambda: language_model("gemma3_text"),
    "Phi-3": lambda: language_model("phi3"),
    "Mixtral": lambda: language_model("mixtral"),
    "gpt-oss": lambda: language_model("gpt_oss", num_local_experts=4),
    "VAE": autoencoder,
    "ResNet": residual_layer,
}


@pytest.mark.parametrize("door", DOORS)
@pytest.mark.parametrize("name", OTHER_MODELS)
def test_other_families_are_fused_and_train_alike(device, name, door):
    plain, x = (part.to(device) for part in OTHER_MODELS[name]())
    fused = DOORS[door](copy.deepcopy(plain.train()))

    def gradients(model):
        flat(model(x)).sin().sum().backward()
        return [p.grad for p in model.parameters()]

    assert 0 < distance(gradients(fused), gradients(plain)) < 1e-4
    if (name, door) != ("gpt-oss", "patch"):  # Its experts' code cannot be traced.
        assert st.report(fused, x).share > (0.9 if name == "VAE" else 0.99)


def pretrained(kind, name):
    transformers = pytest.importorskip("transformers")
    try:
        model = getattr(transformers, kind).from_pretrained(name, dtype=torch.float32)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"{name} cannot be had: {error}")
    tokens = tokenizer(statistics.__doc__, return_tensors="pt").input_ids
    return model.eval(), tokens[0, : 16 * 16].view(16, 16)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("AutoModelForCausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct"),
        ("AutoModelForMaskedLM", "distilbert/distilbert-base-uncased"),
    ],
)
@torch.no_grad()
def test_language_models_give_the_same_logits(kind, name):
    model, tokens = pretrained(kind, name)

    def both(dtype):
        plain = st.unpatch(model.to(dtype))(tokens).logits
        return st.patch(model)(tokens).logits, plain

    assert 0 < distance(*both(torch.float32)) < 1e-4
    exact = both(torch.float64)[1]
    # Where both sides round once, which is nearer is chance: allow three standard errors.
    ours, theirs = ([*map(distance, logits, exact)] for logits in both(torch.bfloat16))
    excess = torch.tensor(ours) - torch.tensor(theirs)
    assert excess.mean() <= 3 * excess.std() / len(excess) ** 0.5


def test_lora_added_after_patching_trains_alike():
    transformers, peft = pytest.importorskip("transformers"), pytest.importorskip("peft")
    sizes = {
        "hidden_size": 64,
        "intermediate_size": 172,
        "num_attention_heads": 2,
        "vocab_size": 50,
    }
    plain = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=2, **sizes))
    tokens, gradients = torch.randint(50, (4, 32)), []
    for model in (st.patch(copy.deepcopy(plain)), plain):
        torch.manual_seed(1)
        lora = peft.LoraConfig(target_modules=["gate_proj", "down_proj"], init_lora_weights=False)
        adapted = peft.get_peft_model(model, lora)
        F.cross_entropy(adapted(tokens).logits.flatten(0, 1), tokens.flatten()).backward()
        gradients.append([p.grad for p in adapted.parameters()])
    assert 0 < distance(*gradients) < 1e-5
