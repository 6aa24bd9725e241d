# Build from the project's root:  docker build -f docker/Dockerfile -t distmfcc .
# NVRTC and the CUDA runtime come as wheels; Docker's --gpus supplies the driver.
FROM python:3.12-slim

# 12 suits an older driver.
ARG CUDA=13

COPY pyproject.toml README.md LICENSE /src/
COPY distmfcc /src/distmfcc
COPY kernels /src/kernels
RUN pip install --no-cache-dir "/src[cuda${CUDA}]"

# Compiled kernels are cached in the home folder, which must serve any id that --user gives.
RUN useradd --uid 1000 --create-home distmfcc && chmod 1777 /home/distmfcc
ENV HOME=/home/distmfcc

# NVML, which Dask-CUDA needs, comes with `utility`.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

USER 1000:1000
WORKDIR /home/distmfcc
ENTRYPOINT ["distmfcc"]
CMD ["--help"]
