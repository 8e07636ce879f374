//! Builds users' crates with cargo, as they would.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

use crate::user_crate::{HERE, UserCrate, checkout};

const LIBRARY: &str = "//! Generated code.\nspanwire::include_protos!();";

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap_or_else(|error| panic!("{folder:?}: {error}"));
    let paths = entries.map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

fn protos_under(folder: &Path) -> Vec<PathBuf> {
    let mut files = files_under(folder);
    files.retain(|file| file.extension().is_some_and(|extension| extension == "proto"));
    files
}

fn eventually(mut attempt: impl FnMut() -> Result<(), String>) {
    let start = Instant::now();
    while let Err(last) = attempt() {
        assert!(start.elapsed() < Duration::from_secs(30), "{last}");
        thread::sleep(Duration::from_millis(20));
    }
}

struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
#[ignore = "builds crates with cargo"]
fn the_sample_program_runs_and_its_calls_are_traced() {
    for edition in ["2021", "2024"] {
        let name = format!("shop{edition}");
        let shop = UserCrate::new(&name, edition);
        let sample = Path::new(HERE).join("sample");
        for file in files_under(&sample) {
            let name = file.strip_prefix(&sample).unwrap().to_str().unwrap();
            shop.write(name, &fs::read_to_string(&file).unwrap());
        }
        shop.cargo("build");

        let ports = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [payments, front] = ports.map(|port| port.local_addr().unwrap().to_string());
        let (logs, data) = (shop.path("logs"), shop.path("data"));
        let settings = [
            ("PAYMENTS", &*payments),
            ("CHECKOUT", &*front),
            ("SPANWIRE_LOG_DIR", logs.to_str().unwrap()),
            ("SPANWIRE_DATA_DIR", data.to_str().unwrap()),
        ];
        let _server = KillOnDrop(UserCrate::program(&name).envs(settings).spawn().unwrap());
        eventually(|| TcpStream::connect(&front).map(drop).map_err(|error| error.to_string()));
        let customer = UserCrate::program("customer").envs(settings).output().unwrap();
        assert_eq!(customer.stdout, b"paid 250\n", "{customer:?}");

        let command = build_command();
        let spanwire = |arguments: &[&str]| {
            Command::new(&command).args(arguments).envs(settings).output().unwrap()
        };
        eventually(|| {
            let output = spanwire(&["trace", "--last"]);
            let shown = String::from_utf8_lossy(&output.stdout);
            let parts = ["customer", &name, "Checkout/PlaceOrder", "Payments/Charge"];
            let whole = parts.iter().all(|part| shown.contains(part));
            whole.ok_or_else(|| format!("{output:?}"))
        });
    }
}

#[test]
#[ignore = "builds a crate with cargo"]
fn the_awkward_protos_also_compile_in_edition_2021() {
    let user = UserCrate::new("awkward", "2021");
    let root = Path::new(HERE).join("proto");
    user.build_script(&format!(
        "spanwire_build::compile(&{:?}, &[{root:?}])?;",
        protos_under(&root)
    ));
    user.write("src/lib.rs", LIBRARY);
    user.cargo("clippy");
    user.cargo("doc --no-deps");
}

#[test]
#[ignore = "builds a crate with cargo"]
fn code_is_regenerated_when_an_import_changes_and_only_then() {
    let user = UserCrate::new("edited", "2024");
    user.build_script(r#"spanwire_build::compile(&["proto/a.proto"], &["proto"])?;"#);
    user.write("proto/a.proto", "import \"b.proto\";");
    user.write("proto/b.proto", "message Old {}");
    user.write("src/lib.rs", LIBRARY);
    user.cargo("build");

    user.write("proto/unused.proto", "message Unused {}");
    assert!(user.cargo("build --verbose").contains("Fresh edited"));

    user.write("proto/b.proto", "message New {}");
    user.write("src/lib.rs", &format!("{LIBRARY} const _: New = New {{}};"));
    user.cargo("build");

    user.write("proto/b.proto", "\nmessage {}");
    let printed = user.try_cargo("build").unwrap_err().replace('\\', "/");
    let error = "Error: proto/b.proto:2:9: expected an identifier, but found '{'\n";
    assert!(printed.contains(error), "{printed}");
}

#[test]
#[ignore = "needs ../shared, and builds a crate with cargo"]
fn real_services_compile_without_warnings_or_doctests() {
    let shared = checkout().join("../shared/data/protos");
    let user = UserCrate::new("real", "2024");
    let (mut script, mut declared) = (String::new(), 0);
    for root in fs::read_dir(&shared).unwrap().map(|entry| entry.unwrap().path()) {
        let protos = protos_under(&root);
        if root.ends_with("route-guide") {
            let builder = spanwire_build::Builder::new().out_dir(user.path("refused"));
            let error = builder.compile(&protos, &[&root]).unwrap_err().to_string();
            assert!(error.contains("route_guide.proto:") && error.contains("proto3"), "{error}");
            continue;
        }
        script += "spanwire_build::Builder::new().out_dir(\"src\")";
        script += &format!(".compile(&{protos:?}, &[{root:?}])?;");
        for proto in protos {
            let text = fs::read_to_string(proto).unwrap();
            declared += text.lines().filter(|line| line.trim_start().starts_with("rpc ")).count();
        }
    }
    user.build_script(&script);
    user.write("src/lib.rs", "//! Generated code.\ninclude!(\"spanwire_protos.rs\");");
    user.cargo("clippy");
    user.cargo("doc --no-deps");
    assert!(user.cargo("test --doc").contains("running 0 tests"));

    let code = fs::read_to_string(user.path("src/spanwire_protos.rs")).unwrap();
    assert!(declared > 0);
    assert_eq!(code.matches("-> ::spanwire::Call<").count(), declared);
}

/// Builds the `spanwire` command as the workspace's tests do, so that nothing is built twice.
fn build_command() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["test", "--quiet", "--workspace", "--test", "cli", "--no-run"]);
    // Build scripts watch the variables that cargo has set for this test.
    let is_for_test = |name: &String| {
        ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].iter().any(|it| name.starts_with(it))
    };
    for name in std::env::vars().map(|(name, _)| name).filter(is_for_test) {
        cargo.env_remove(name);
    }
    assert!(cargo.current_dir(checkout()).status().unwrap().success());
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("debug").join("spanwire")
}
