# One split of one language of Common Voice. The MP3 files in clips/ are resampled to 16 kHz,
# and each clip's sentence and speaker go into the store.
input: ../data/common-voice/en/train.tsv
output: ../out/common-voice.zarr
features: whisper
# A few bad files need not fail the job. They are listed, and tried again by the next run.
allow_failures: 100
