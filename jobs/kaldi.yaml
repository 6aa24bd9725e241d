# A Kaldi data directory of telephone speech: wav.scp, and any of segments, text and utt2spk.
input: ../data/train
output: ../out/kaldi.zarr
# As compute-mfcc-feats, and apply-cmvn with utt2spk.
features: {preset: kaldi-mfcc, cmvn: mean, cmvn_scope: speaker}
audio: {sample_rate: 8000}
# Set it if wav.scp has commands, such as sph2pipe, and you trust them.
allow_commands: false
