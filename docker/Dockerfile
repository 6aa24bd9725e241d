# Build from the project's root:  docker build -f docker/Dockerfile -t distmfcc .
# NVRTC and the CUDA runtime come as wheels; `docker run --gpus all` supplies the driver.
FROM python:3.12-slim

COPY pyproject.toml README.md LICENSE /src/
COPY distmfcc /src/distmfcc
COPY kernels /src/kernels
RUN pip install --no-cache-dir '/src[cuda13]' && useradd --create-home distmfcc

USER distmfcc
# `docker run --user` gives a user with no home, and compiled code needs a place.
ENV CUPY_CACHE_DIR=/tmp/kernels NUMBA_CACHE_DIR=/tmp/numba
ENTRYPOINT ["distmfcc"]
