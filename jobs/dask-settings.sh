#!/bin/sh
# Makes Dask's settings for a cluster of several nodes, in a new folder that all of them see:
#
#   jobs/dask-settings.sh ~/dask && export DASK_CONFIG=~/dask/dask.yaml
#
# Connections then use TLS, and only those who can read the folder may join. The key lasts a year.
set -eu
umask 077
mkdir "${1:?Give a new folder}"
cd "$1"

# Dask checks no host names, so one certificate serves as the authority and for every role.
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 365 \
    -subj /CN=distmfcc -keyout key.pem -out cert.pem

cat > dask.yaml <<END
distributed:
  comm:
    require-encryption: true
    default-scheme: tls
    tls:
      ca-file: "$PWD/cert.pem"
      scheduler: &identity {cert: "$PWD/cert.pem", key: "$PWD/key.pem"}
      worker: *identity
      client: *identity
  # With newer OpenSSL, one connection's error would otherwise break others.
  scheduler: {preload: &preload [distmfcc.cluster.tls]}
  client: {preload: *preload}
  nanny:
    preload: *preload
    # Dask's own value gives freed memory back at once, which slows large temporaries.
    pre-spawn-environ: {MALLOC_TRIM_THRESHOLD_: 134217728}
  worker:
    preload: *preload
    # Tasks leave no results to spill, so a paused worker would never resume.
    memory: {pause: false}
END
