# From the repository's root: docker build -f deploy/Dockerfile -t viewgate .

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo build --release --locked && install --strip target/release/viewgate /viewgate

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 8642 --user-group --home-dir /var/lib/viewgate --shell /usr/sbin/nologin viewgate \
    && install --directory --owner 8642 --group 8642 --mode 700 /var/lib/viewgate
COPY --from=build /viewgate /usr/local/bin/viewgate
COPY LICENSE /usr/share/doc/viewgate/
# A number, so that Kubernetes can tell that it is not root.
USER 8642:8642
ENV VIEWGATE_HOME=/var/lib/viewgate
VOLUME /var/lib/viewgate
ENTRYPOINT ["viewgate"]
CMD ["serve"]
