# Countersign itself, for "serve" and "worker". From the repository's root:
#   docker build -f deploy/Dockerfile -t countersign .
ARG GO_IMAGE=golang:1.26
ARG BASE_IMAGE=debian:stable-slim

FROM $GO_IMAGE AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=devel
RUN make dist PLATFORMS="linux/$(go env GOARCH)" VERSION="$VERSION" \
    && mkdir /release && tar -C /release --strip-components=1 -xzf dist/*.tar.gz

FROM $BASE_IMAGE
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl openssl && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --no-create-home countersign \
    && install -d -o countersign -m 700 /data && install -d -o countersign /public
COPY --from=build /release/countersign* /usr/local/bin/
ENV COUNTERSIGN_DATA=/data
USER countersign
ENTRYPOINT ["countersign"]
