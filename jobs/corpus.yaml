# Paths are relative to this file. Only input and output are required; docs/jobs.md has the rest.
input: audio
output: ../out/corpus.zarr
features: mfcc-12
audio: {sample_rate: 16000, channel: mix}
cluster: {device: auto}
allow_failures: 0
