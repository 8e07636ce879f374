//! `grpcurl`, which knows nothing of the server but what reflection tells it.

use tokio::process::Command;

use crate::support::*;

/// What it prints, with each run of space as one.
async fn grpcurl(served: &Served, options: &[&str], command: &[&str]) -> String {
    let mut grpcurl = Command::new("grpcurl");
    grpcurl.arg("-plaintext").args(options).arg(&served.address).args(command);
    let output = grpcurl.output().await.expect("grpcurl is not installed");
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    Vec::from_iter(printed.split_whitespace()).join(" ")
}

#[tokio::test]
#[ignore = "needs grpcurl, from conda-forge"]
async fn grpcurl_lists_describes_and_calls() {
    let _test = begin();
    let served = serve(lab().on_one(async |request| match request.n {
        0 => Err(Status::not_found("100% gone").with_detail(&note(9))),
        _ => Ok(request),
    }))
    .await;
    assert_eq!(
        grpcurl(&served, &[], &["list"]).await,
        "grpc.health.v1.Health grpc.reflection.v1.ServerReflection lab.Lab"
    );
    assert_eq!(
        grpcurl(&served, &[], &["describe", "lab.Lab.Down"]).await,
        "lab.Lab.Down is a method: rpc Down ( .lab.Note ) returns ( stream .lab.Note );"
    );
    for (method, requests, printed) in [
        ("lab.Lab/One", r#"{"n": 7, "text": "hi"}"#, r#"{ "n": "7", "text": "hi" }"#),
        ("lab.Lab/Down", r#"{"n": 3}"#, r#"{} { "n": "1" } { "n": "2" }"#),
        ("lab.Lab/Up", r#"{"n": 1} {"n": 2}"#, r#"{ "n": "3" }"#),
        ("lab.Lab/Both", r#"{"n": 1} {"n": 2}"#, r#"{ "n": "1" } { "n": "2" }"#),
        ("grpc.health.v1.Health/Check", "{}", r#"{ "status": "SERVING" }"#),
    ] {
        assert_eq!(grpcurl(&served, &["-d", requests], &[method]).await, printed);
    }
    let failed = grpcurl(&served, &[], &["lab.Lab/One"]).await;
    assert_has(&failed, "Code: NotFound Message: 100% gone Details: 1)");
    assert_has(&failed, r#""n": "9""#);
}
