//! The Rust names that definitions take, and the check that no two take the same.

use std::collections::HashMap;

use heck::{ToSnakeCase, ToUpperCamelCase};
use protox::prost_reflect::{FileDescriptor, MessageDescriptor, ServiceDescriptor};

use crate::Error;

/// A Rust path, and the definition that takes it.
#[derive(Clone)]
pub(crate) struct Name {
    rust: String,
    proto: String,
    line: i32,
}

/// The name of a service's client or server type, given `Client` or `Server`.
///
/// It gives way to a definition of that name by taking an underscore, since the proto may be
/// someone else's and so beyond renaming.
pub(crate) fn companion(service: &ServiceDescriptor, role: &str) -> String {
    let name = service.name().to_upper_camel_case() + role;
    let mut package =
        service.parent_pool().files().filter(|file| file.package_name() == service.package_name());
    let taken = package.any(|file| {
        let file = file.file_descriptor_proto();
        (file.message_type.iter().map(|message| message.name()))
            .chain(file.enum_type.iter().map(|enumeration| enumeration.name()))
            .chain(file.service.iter().map(|service| service.name()))
            .any(|other| letters(other).eq(letters(&name)) && other.to_upper_camel_case() == name)
    });
    if taken { name + "_" } else { name }
}

/// What names that agree in `UpperCamelCase` have in common, and is far quicker to compare.
fn letters(name: &str) -> impl Iterator<Item = u8> {
    name.bytes().filter(|&byte| byte != b'_').map(|byte| byte.to_ascii_lowercase())
}

/// The types, fields and methods of `file`.
pub(crate) fn defined_by(file: &FileDescriptor) -> Vec<Name> {
    let locations =
        file.file_descriptor_proto().source_code_info.iter().flat_map(|it| &it.location);
    let lines = locations.filter_map(|it| Some((&*it.path, it.span.first()? + 1))).collect();
    let mut names = Names { lines, list: Vec::new() };
    for message in file.messages() {
        names.add_message(&message);
    }
    for enumeration in file.enums() {
        names.add(type_path(enumeration.full_name()), enumeration.full_name(), enumeration.path());
    }
    for service in file.services() {
        let (proto, at) = (service.full_name(), service.path());
        let rust = type_path(proto);
        for role in ["Client", "Server"] {
            names.add(module_path(service.package_name()) + &companion(&service, role), proto, at);
        }
        for method in service.methods() {
            names.add_member(&rust, method.full_name(), method.path());
        }
        names.add(rust, proto, at);
    }
    names.list
}

/// Fails if two of the names, each given with its file, are the same in Rust.
pub(crate) fn check<'a>(names: impl Iterator<Item = (&'a str, &'a Name)>) -> Result<(), Error> {
    let mut seen = HashMap::new();
    for (path, name) in names {
        if let Some((first_path, first)) = seen.insert(&name.rust, (path, name)) {
            return Err(Error::new(format!(
                "{path}:{}: `{}` and `{}` ({first_path}:{}) would both be `{}` in Rust: rename one",
                name.line, name.proto, first.proto, first.line, name.rust
            )));
        }
    }
    Ok(())
}

struct Names<'a> {
    /// By a definition's path in the descriptor.
    lines: HashMap<&'a [i32], i32>,
    list: Vec<Name>,
}

impl Names<'_> {
    fn add(&mut self, rust: String, proto: &str, at: &[i32]) {
        let line = self.lines.get(at).copied().unwrap_or(1);
        self.list.push(Name { rust, proto: proto.to_owned(), line });
    }

    fn add_member(&mut self, owner: &str, proto: &str, at: &[i32]) {
        self.add(format!("{owner}::{}", split(proto).1.to_snake_case()), proto, at);
    }

    fn add_message(&mut self, message: &MessageDescriptor) {
        let rust = type_path(message.full_name());
        self.add(rust.clone(), message.full_name(), message.path());
        for field in message.fields() {
            match field.containing_oneof().filter(|oneof| !oneof.is_synthetic()) {
                Some(oneof) => {
                    let variant = field.name().to_upper_camel_case();
                    let rust = format!("{}::{variant}", type_path(oneof.full_name()));
                    self.add(rust, field.full_name(), field.path());
                }
                None => self.add_member(&rust, field.full_name(), field.path()),
            }
        }
        for oneof in message.oneofs().filter(|oneof| !oneof.is_synthetic()) {
            self.add_member(&rust, oneof.full_name(), oneof.path());
        }
        for child in message.child_enums() {
            self.add(type_path(child.full_name()), child.full_name(), child.path());
        }
        for child in message.child_messages().filter(|child| !child.is_map_entry()) {
            self.add_message(&child);
        }
    }
}

fn split(full_name: &str) -> (&str, &str) {
    full_name.rsplit_once('.').unwrap_or(("", full_name))
}

fn type_path(full_name: &str) -> String {
    let (scope, name) = split(full_name);
    module_path(scope) + &name.to_upper_camel_case()
}

fn module_path(scope: &str) -> String {
    scope.split_terminator('.').map(|part| part.to_snake_case() + "::").collect()
}
