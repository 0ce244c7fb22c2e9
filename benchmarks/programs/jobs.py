"""What each program is asked to do. Only the programs' own environment can run these.

A job's function loads the program's models, and returns a function that does the work once. The work has
inputs of several sizes, as a service would see.
"""

import inspect
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.models import DEFAULT_FOLDER, TOLERANCE, Array

FOLDER = DEFAULT_FOLDER / "programs"
MINILM = "Xenova/all-MiniLM-L6-v2"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
RATE = 16_000  # samples of speech in a second
NEW_TOKENS = 16
SENTENCES = (
    "The train leaves at nine.",
    "A compiler turns a model into machine code.",
    "Please send the report to the office before the end of the week.",
    "It rained all day, so we stayed at home and read.",
)


class Outcome(NamedTuple):
    answer: Any  # such as text or labels, which have to be equal
    numbers: Array  # such as scores or samples, which have to be close


Work = Callable[[], Outcome]


def rapidocr() -> Work:
    from rapidocr import RapidOCR

    engine = RapidOCR(params={"Global.log_level": "error"})
    sizes = np.random.default_rng(0).integers((500, 400, 20), (1400, 1400, 30), (12, 3)).tolist()
    pages = [_page(*each) for each in sizes]

    def work() -> Outcome:
        found = [engine(page) for page in pages]
        return Outcome([x.txts for x in found], np.concatenate([x.scores for x in found]))

    return work


def _page(width: int, height: int, letter_size: int) -> Array:
    from PIL import Image, ImageDraw

    page = Image.new("RGB", (width, height), "white")
    ImageDraw.Draw(page).text((20, 20), "\n".join(SENTENCES), "black", spacing=40, font_size=letter_size)
    return np.array(page)


def fastembed() -> Work:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model(MINILM, PoolingType.MEAN, True, ModelSource(hf=MINILM), dim=384)
    model = TextEmbedding(MINILM, specific_model_path=str(FOLDER / "minilm"))
    return partial(_embed, lambda texts: np.stack(list(model.embed(texts))))


def sentence_transformers() -> Work:
    from sentence_transformers import SentenceTransformer

    return partial(_embed, SentenceTransformer(str(FOLDER / "minilm"), device="cpu", backend="onnx").encode)


def _embed(encode: Callable[[list[str]], Array]) -> Outcome:
    """Embeds two batches, and answers with the passage that is nearest to each question."""
    passages = encode([" ".join([text] * n) for text in SENTENCES for n in (1, 2, 4, 6)])
    questions = encode(["When does it depart?", "How was the weather?"])
    return Outcome((questions @ passages.T).argmax(1).tolist(), np.concatenate([passages, questions]))


def silero_vad() -> Work:
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model, speech = load_silero_vad(onnx=True), torch.from_numpy(np.load(FOLDER / "speech.npy"))
    return lambda: Outcome(get_speech_timestamps(speech, model), model.audio_forward(speech, RATE).numpy())


def magika() -> Work:
    from magika import Magika

    texts = [inspect.getsource(json), json.dumps(dict(enumerate(SENTENCES * 9))), "\n".join(SENTENCES * 9)]
    detector = Magika()

    def work() -> Outcome:
        found = [detector.identify_bytes(text.encode()) for text in texts]
        return Outcome([str(x.output.label) for x in found], np.array([x.score for x in found]))

    return work


def piper() -> Work:
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(FOLDER / "voice" / VOICE)
    no_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)

    def work() -> Outcome:
        sounds = [x.audio_float_array for x in voice.synthesize(" ".join(SENTENCES), no_noise)]
        return Outcome(list(map(len, sounds)), np.concatenate(sounds))

    return work


def optimum_gpt2() -> Work:
    from optimum.onnxruntime import ORTModelForCausalLM

    return _complete(ORTModelForCausalLM, "gpt2", ["The train leaves at", "It rained all day, so we stayed"])


def optimum_t5() -> Work:
    from optimum.onnxruntime import ORTModelForSeq2SeqLM

    return _complete(ORTModelForSeq2SeqLM, "t5", [f"translate English to German: {x}" for x in SENTENCES[:2]])


def _complete(kind: Any, name: str, prompts: Any) -> Work:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(FOLDER / name)
    inputs = [tokenizer(prompt, return_tensors="pt") for prompt in prompts]
    return partial(_generate, kind.from_pretrained(FOLDER / name), tokenizer, inputs)


def optimum_whisper() -> Work:
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
    from transformers import AutoProcessor

    processor = AutoProcessor.from_pretrained(FOLDER / "whisper")
    heard = processor(np.load(FOLDER / "speech.npy"), sampling_rate=RATE, return_tensors="pt")
    model = ORTModelForSpeechSeq2Seq.from_pretrained(FOLDER / "whisper")
    return partial(_generate, model, processor, [{**heard, "language": "en"}])


def _generate(model: Any, tokenizer: Any, inputs: list[Any]) -> Outcome:
    settings = {"max_new_tokens": NEW_TOKENS, "return_dict_in_generate": True, "output_logits": True}
    results = [model.generate(**each, **settings) for each in inputs]
    logits = np.concatenate([step.numpy() for result in results for step in result.logits])
    return Outcome([tokenizer.decode(result.sequences[0]) for result in results], logits)


def fetch_minilm(folder: Path) -> None:
    from huggingface_hub import hf_hub_download

    for file in ("config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"):
        hf_hub_download(MINILM, file, local_dir=folder)
    hf_hub_download(MINILM, "onnx/model.onnx", local_dir=folder)


def fetch_voice(folder: Path) -> None:
    from huggingface_hub import hf_hub_download

    for file in (VOICE, f"{VOICE}.json"):
        hf_hub_download("rhasspy/piper-voices", file, local_dir=folder)


def record_speech(path: Path) -> None:
    """Has the voice say the sentences, with a second of silence after each."""
    from scipy.signal import resample_poly

    lengths, samples = piper()()
    rate = json.loads((FOLDER / "voice" / f"{VOICE}.json").read_text())["audio"]["sample_rate"]
    sounds = [np.pad(x, (0, rate)) for x in np.split(samples, np.cumsum(lengths)[:-1])]
    np.save(path, resample_poly(np.concatenate(sounds), RATE, rate).astype(np.float32))


def export(repository: str, task: str, folder: Path) -> None:
    from optimum.exporters.onnx import main_export

    main_export(repository, folder, f"{task}-with-past", do_validation=False)


# Each makes the file or folder that it is given.
FILES: dict[str, Callable[[Path], None]] = {
    "minilm": fetch_minilm,
    "voice": fetch_voice,
    "speech.npy": record_speech,
    "gpt2": partial(export, "distilbert/distilgpt2", "text-generation"),
    "t5": partial(export, "google-t5/t5-small", "text2text-generation"),
    "whisper": partial(export, "openai/whisper-tiny", "automatic-speech-recognition"),
}


class Job(NamedTuple):
    load: Callable[[], Work]
    module: str  # which is imported before the clock starts
    files: tuple[str, ...] = ()
    tolerance: float = TOLERANCE


# The voice amplifies roundings. This is the limit that benchmarks/real_files.py measures for it: twice what
# the last bits of its weights do to ONNX Runtime's own result.
_VOICE_TOLERANCE = 2.5e-4
_SPEECH = ("voice", "speech.npy")
JOBS = {
    "rapidocr": Job(rapidocr, "rapidocr.main"),
    "fastembed": Job(fastembed, "fastembed", ("minilm",)),
    "sentence-transformers": Job(sentence_transformers, "sentence_transformers", ("minilm",)),
    "silero-vad": Job(silero_vad, "silero_vad", _SPEECH),
    "magika": Job(magika, "magika"),
    "piper-tts": Job(piper, "piper", ("voice",), _VOICE_TOLERANCE),
    "optimum-gpt2": Job(optimum_gpt2, "optimum.onnxruntime.modeling_decoder", ("gpt2",)),
    "optimum-t5": Job(optimum_t5, "optimum.onnxruntime.modeling_seq2seq", ("t5",)),
    "optimum-whisper": Job(optimum_whisper, "optimum.onnxruntime.modeling_seq2seq", (*_SPEECH, "whisper")),
}
