# Three images, built from the top of the repository:
#
#   docker build -f deploy/Dockerfile --target cpu   -t matinee:0.1.0 .
#   docker build -f deploy/Dockerfile --target gpu   -t matinee:0.1.0-gpu .
#   docker build -f deploy/Dockerfile --target train -t matinee:0.1.0-train .

FROM python:3.14-slim-trixie AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/matinee
ENV PATH=/opt/matinee/bin:$PATH PIP_NO_CACHE_DIR=1
RUN pip install --constraint constraints.txt '.[server,postgres,s3]'

FROM build AS build-gpu
RUN pip install --constraint constraints.txt '.[cuda]'

FROM build AS build-train
RUN pip install --constraint constraints.txt '.[train]'

FROM python:3.14-slim-trixie AS runtime
RUN useradd --uid 10001 --create-home matinee && install -d -o matinee /models
USER 10001
# On this address the server does not start without API keys or client certificates.
ENV PATH=/opt/matinee/bin:$PATH MATINEE_HOST=0.0.0.0 MATINEE_HTTP_PORT=8080
# GKE mounts the NVIDIA driver here, and does not register it with the dynamic linker.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
EXPOSE 50051 8080
ENTRYPOINT ["matinee"]
CMD ["serve", "/models"]

FROM runtime AS train
COPY --from=build-train /opt/matinee /opt/matinee
CMD ["train", "--help"]

# CUDA and cuDNN come as Python packages, and the driver (580 or later) from the host.
FROM runtime AS gpu
COPY --from=build-gpu /opt/matinee /opt/matinee
ENV MATINEE_DEVICE=cuda NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM runtime AS cpu
COPY --from=build /opt/matinee /opt/matinee
