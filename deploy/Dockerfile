# From the repository's root:
#   docker build -f deploy/Dockerfile -t highwater .
#   docker run --read-only -v /tmp --cap-drop all --stop-timeout 30 -p 8080:8080 -v "$PWD/public:/srv:ro" highwater
FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /source/target/release/highwater /source/target/release/highwater-lab /usr/local/bin/
USER 65532:65532
WORKDIR /srv
EXPOSE 8080
ENTRYPOINT ["/usr/local/bin/highwater"]
CMD ["serve", "/srv", "--listen", ":8080"]
