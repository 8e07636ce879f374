//! Generates the services that the tests and the guides use.

fn main() -> Result<(), spanwire_build::Error> {
    spanwire_build::Builder::new().prost(|config| config.enable_type_names()).compile(
        &["proto/interop.proto", "proto/lab.proto", "proto/shop.proto", "proto/wire.proto"],
        &["proto"],
    )
}
