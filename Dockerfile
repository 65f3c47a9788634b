# The base install: docker build -t foveal . && docker run --rm -v "$PWD:/data" foveal predict foveal-s photo.jpg
# To train too, build with --build-arg EXTRAS=[train].
FROM python:3.15-slim
ARG EXTRAS=""
RUN --mount=type=bind,source=.,target=/source pip install --no-cache-dir "/source${EXTRAS}"
ENV FOVEAL_CACHE=/tmp/foveal
WORKDIR /data
ENTRYPOINT ["foveal"]
