ARG BASE=debian:12-slim

FROM $BASE AS build
WORKDIR /source
COPY . .
RUN scripts/package deb

FROM $BASE
COPY --from=build /source/dist/*.deb /tmp/
# The link serves manifests that name the replaced routers' command.
RUN apt-get update -qq \
    && apt-get install -y -qq --no-install-recommends ca-certificates /tmp/*.deb \
    && rm -rf /tmp/*.deb /var/lib/apt/lists/* \
    && ln -s /usr/bin/kvroute /usr/local/bin/vllm-router \
    && install -d -o 65532 -g 65532 -m 700 /var/lib/kvroute
# Batch jobs are stored here, as under systemd. The user has no home directory.
ENV STATE_DIRECTORY=/var/lib/kvroute
USER 65532:65532
ENTRYPOINT ["/usr/bin/kvroute"]
