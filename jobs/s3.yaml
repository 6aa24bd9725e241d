# From one bucket to another: put in your own. Credentials are found as for the AWS CLI, and
# AWS_ENDPOINT_URL names another server. docs/inputs.md has the rest.
input: s3://YOUR-CORPORA/calls/**/*.flac
output: s3://YOUR-FEATURES/calls.zarr
features: kaldi-fbank
