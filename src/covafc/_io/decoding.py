"""Selection of the codec of a text file."""

import codecs
from io import BufferedIOBase

import charset_normalizer

from covafc._utils.messages import Message, Parameter

# Without this restriction, charset-normalizer often reports a neighboring code page for Western European text.
_CANDIDATE_ENCODINGS = "utf_8 utf_16 utf_16_le utf_16_be cp1252 cp1251 cp932 cp949 gb18030 big5".split()  # noqa: SIM905
_MAX_CHAOS_RATIO = 0.2  # The default limit of charset-normalizer on implausible characters.
_MAX_LINE_BYTES = 1 << 20


def select_encoding(file: BufferedIOBase, source_name: str, encoding: str | None, sample_bytes: int) -> str:
    """Return the codec for `encoding`, or detect one from `sample_bytes` bytes (-1 for all), and rewind `file`.

    UTF-8 with a byte order mark is returned as "utf_8_sig", so that the mark is restored in the output.
    """
    has_utf_8_bom = file.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8
    file.seek(0)
    encoding = encoding or _detect_encoding(_read_sample(file, sample_bytes), source_name)
    file.seek(0)
    try:
        codec_name = codecs.lookup(encoding).name.replace("-", "_")
    except LookupError as error:
        raise ValueError(Message(t"{Parameter('encoding', encoding)} is not a known codec.")) from error
    if codec_name in ("utf_8", "utf_8_sig"):
        return "utf_8_sig" if has_utf_8_bom else "utf_8"
    return codec_name


def _detect_encoding(sample: bytes, source_name: str) -> str:
    matches = charset_normalizer.from_bytes(
        sample, threshold=2, cp_isolation=_CANDIDATE_ENCODINGS, preemptive_behaviour=False
    )
    # The library ranks Korean above valid UTF-8 that has many accents, so its limit applies to the other codecs only.
    plausible = [match.encoding for match in matches if match.encoding == "utf_8" or match.chaos <= _MAX_CHAOS_RATIO]
    if not plausible:
        raise ValueError(
            Message(t"Cannot detect the codec of {source_name}. If it is text, set {Parameter('encoding')}.")
        )
    return "utf_8" if "utf_8" in plausible else plausible[0]


def _read_sample(file: BufferedIOBase, n_bytes: int) -> bytes:
    """Return the first block of complete lines that is not ASCII, since ASCII does not distinguish the codecs."""
    sample = b""
    while block := file.read(n_bytes) + file.readline(_MAX_LINE_BYTES):
        sample = block
        if b"\0" in sample:  # UTF-16: complete the last code unit.
            return sample + file.read(len(sample) % 2)
        if not sample.isascii():
            break
    return sample
