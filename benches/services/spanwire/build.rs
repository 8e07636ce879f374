//! The `tools` suite also runs this by itself, with a proto and its include folder.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let argument = |at, default: &str| std::env::args().nth(at).unwrap_or(default.into());
    let (proto, include) = (argument(1, "../greeter.proto"), argument(2, ".."));
    Ok(spanwire_build::compile(&[proto], &[include])?)
}
