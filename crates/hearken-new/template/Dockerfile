FROM rust:1.95-slim-bookworm AS build
WORKDIR /build
# Links the C library in. Cargo keeps this from build scripts and macros only if it has a --target.
ENV RUSTFLAGS="-C target-feature=+crt-static"

# The dependencies alone. This layer is used again until one of these two files changes.
COPY Cargo.toml Cargo.lock ./
RUN mkdir src && echo 'fn main() {}' > src/main.rs \
    && cargo build --release --locked --target host-tuple

# Cargo goes by dates, and the copied files may be older than the build above.
COPY src src
RUN touch src/main.rs \
    && cargo build --release --locked --target host-tuple \
    && cp target/*/release/my-operator operator

FROM scratch
# For calls to services outside the cluster.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /build/operator /operator
USER 65532:65532
ENTRYPOINT ["/operator"]
