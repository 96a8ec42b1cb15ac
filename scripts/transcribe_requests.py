"""Print what is said after a wake phrase, transcribed locally by Whisper.

    python scripts/transcribe_requests.py PHRASE [INPUT]

Requires `pip install transformers torch`. The first run downloads the model.
"""

import sys

from transformers import pipeline

import livecls

recognizer = pipeline("automatic-speech-recognition", "openai/whisper-tiny")


def print_transcript(capture: livecls.Capture) -> None:
    print(recognizer(capture.audio, generate_kwargs={"language": "en"})["text"].strip())


phrase, *inputs = sys.argv[1:]
with livecls.listen(
    input=next(iter(inputs), None),
    keywords=[phrase],
    capture_after=[phrase],
    on_capture=print_transcript,
) as listener:
    for event in listener:
        print(f"[{event.label}]")
