"""Transcribes a WAV file with Whisper, from optimum's export of it.

optimum-cli export onnx --model openai/whisper-tiny whisper-tiny
python -m examples.transcribe whisper-tiny speech.wav
"""

from itertools import islice, takewhile

import click
import numpy as np
from scipy.io import wavfile
from scipy.signal import resample_poly

import glasswork as gw
from examples.decoder import Decoder, read_settings, read_tokenizer

RATE, WINDOW, HOP = 16_000, 400, 160  # samples
CLIP = 30 * RATE  # Whisper hears this much at a time.


def read_audio(path):
    """Returns one channel at Whisper's rate, between -1 and 1."""
    try:
        rate, samples = wavfile.read(path)
    except ValueError as error:
        raise click.UsageError(f"{path} cannot be read as a WAV file. {error}") from None
    if samples.dtype.kind != "f":
        limits = np.iinfo(samples.dtype)
        samples = (samples.astype(np.float64) - limits.min) / (2 ** (limits.bits - 1)) - 1
    return resample_poly(samples.mean(axis=1) if samples.ndim > 1 else samples, RATE, rate)


def mel_filters(count):
    """Returns triangles of equal area on Slaney's scale, which is linear up to 1 kHz and then logarithmic."""
    octaves = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2 / 1000) / octaves, count + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) * octaves))
    bins = np.fft.rfftfreq(WINDOW, 1 / RATE)
    return np.array(
        [np.interp(bins, edges[k : k + 3], [0, 2 / (edges[k + 2] - edges[k]), 0]) for k in range(count)]
    )


def log_mel(clip, count):
    """Returns the encoder's input, of the shape (1, count, 3000)."""
    padded = np.pad(np.pad(clip, (0, CLIP - len(clip))), WINDOW // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[::HOP][:-1]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1])) ** 2
    levels = np.log10(np.maximum(mel_filters(count) @ power.T, 1e-10))
    return ((np.maximum(levels, levels.max() - 8) + 4) / 4).astype(np.float32)[None]


class Transcriber:
    def __init__(self, place):
        self.encoder, self.decoder = (
            gw.load(f"{place}/{name}.onnx") for name in ("encoder_model", "decoder_model_merged")
        )
        self.config, self.tokenizer = read_settings(place, "config.json"), read_tokenizer(place)
        if "num_mel_bins" not in self.config:
            raise click.UsageError(f"there is no config.json of a Whisper model in {place}")

    def prompt(self, language):
        words = ("startoftranscript", language, "transcribe", "notimestamps")
        tokens = [self.tokenizer.token_to_id(f"<|{word}|>") for word in words]
        if None in tokens:
            raise click.UsageError(f"the model does not know the language {language!r}")
        return tokens

    def text(self, clip, language="en"):
        features = log_mel(clip, self.config["num_mel_bins"])
        heard = self.encoder.run({"input_features": features})["last_hidden_state"]
        prompt = self.prompt(language)
        tokens = Decoder(self.decoder, encoder_hidden_states=heard).tokens(prompt)
        tokens = islice(tokens, self.config["max_target_positions"] - len(prompt))
        return self.tokenizer.decode(list(takewhile(lambda x: x != self.config["eos_token_id"], tokens)))


@click.command(context_settings={"show_default": True})
@click.argument("model")
@click.argument("audio", type=click.Path(exists=True, dir_okay=False))
@click.option("--language", default="en", help="That is spoken.")
def main(model, audio, language):
    """Prints a line for each 30 seconds of AUDIO. MODEL is a folder, or hf:OWNER/NAME[/FOLDER]."""
    try:
        samples, transcriber = read_audio(audio), Transcriber(model)
        for start in range(0, len(samples), CLIP):
            print(transcriber.text(samples[start : start + CLIP], language).strip(), flush=True)
    except gw.Error as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
