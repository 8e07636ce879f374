//! Learns a server's services by reflection, in the ways that gRPC's servers answer it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use futures_util::{TryStreamExt, stream};
use prost_reflect::{DescriptorPool, ServiceDescriptor};
use spanwire::builtin::reflect_v1alpha;
use spanwire::builtin::reflection::server_reflection_request::MessageRequest as Question;
use spanwire::builtin::reflection::server_reflection_response::MessageResponse as Answer;
use spanwire::builtin::reflection::{ServerReflectionClient, ServerReflectionRequest};
use spanwire::prost::{Message, encoding};
use spanwire::prost_types::FileDescriptorProto;
use spanwire::{Bytes, Channel, Code, Status};

use super::target::Target;
use crate::output;

/// Reflection is a stream, and so has no time limit unless it is given one.
const TIMEOUT: Duration = Duration::from_secs(30);
/// How long a chain of imports may be, if the server sends them one at a time.
const MAX_ROUNDS: usize = 32;

/// Encoded files by name, each with the names of its imports.
type Files = BTreeMap<String, (Bytes, Vec<String>)>;

pub(super) async fn services(target: &Target) -> anyhow::Result<Vec<ServiceDescriptor>> {
    let channel = target.channel()?.untraced().connect()?;
    let mut server = Reflection { target, channel, v1alpha: false };
    let Some(Some(Answer::ListServicesResponse(list))) = server.list().await?.into_iter().next()
    else {
        bail!("{} did not list its services; give them with --descriptors", target.address);
    };
    let names: Vec<_> = list.service.into_iter().map(|service| service.name).collect();
    let answers = server.ask(names.iter().cloned().map(Question::FileContainingSymbol)).await;
    let own: Vec<_> = answers.map_err(|e| server.explain(e))?.into_iter().map(files).collect();

    // Some servers send a file only once on a stream, and some send no imports unless asked.
    let mut known: Files = own.iter().flatten().flat_map(Files::clone).collect();
    for _ in 0..MAX_ROUNDS {
        let before = known.len();
        let missing = missing(&known);
        if !missing.is_empty() {
            let answers = server.ask(missing.into_iter().map(Question::FileByFilename)).await;
            known.extend(
                answers.map_err(|e| server.explain(e))?.into_iter().flat_map(files).flatten(),
            );
        }
        if known.len() == before {
            break;
        }
    }
    let services = names.iter().zip(own).filter_map(|(name, own)| {
        let skip = |cause: &_| output::report(format_args!("skipping {name}: {cause}"));
        own.and_then(|own| service(name, own, &known)).inspect_err(skip).ok()
    });
    Ok(services.collect())
}

struct Reflection<'a> {
    target: &'a Target,
    channel: Channel,
    v1alpha: bool,
}

impl Reflection<'_> {
    /// Asks for the names of the services, and learns which name reflection has here.
    async fn list(&mut self) -> anyhow::Result<Vec<Option<Answer>>> {
        let question = || [Question::ListServices(String::new())];
        let status = match self.ask(question()).await {
            Err(status) if status.code() == Code::Unimplemented => status,
            answers => return answers.map_err(|status| self.explain(status)),
        };
        self.v1alpha = true;
        let answers = self.ask(question()).await;
        answers.map_err(|old| self.explain(if old.code() == status.code() { status } else { old }))
    }

    async fn ask(
        &self,
        questions: impl IntoIterator<Item = Question>,
    ) -> Result<Vec<Option<Answer>>, Status> {
        let requests = questions.into_iter().map(|question| ServerReflectionRequest {
            host: String::new(),
            message_request: Some(question),
        });
        let requests = stream::iter(Vec::from_iter(requests));
        let call = match self.v1alpha {
            true => reflect_v1alpha(&self.channel, requests),
            false => {
                ServerReflectionClient::from(self.channel.clone()).server_reflection_info(requests)
            }
        };
        let replies = self.target.prepare(call.timeout(TIMEOUT)).await?;
        replies.map_ok(|reply| reply.message_response).try_collect().await
    }

    fn explain(&self, status: Status) -> anyhow::Error {
        let address = &self.target.address;
        let context = match status.code() {
            Code::Unimplemented => {
                format!(
                    "{address} has reflection turned off, so give its protos with --descriptors"
                )
            }
            _ => format!("cannot ask {address} for its methods"),
        };
        anyhow!(status).context(context)
    }
}

fn files(answer: Option<Answer>) -> anyhow::Result<Files> {
    let encoded = match answer {
        Some(Answer::FileDescriptorResponse(files)) => files.file_descriptor_proto,
        Some(Answer::ErrorResponse(error)) => bail!(error.error_message),
        _ => bail!("the server did not send its definition"),
    };
    // The bytes are kept, because decoding drops custom options.
    let read = |bytes: Bytes| {
        let file = FileDescriptorProto::decode(&*bytes)?;
        Ok((file.name.unwrap_or_default(), (bytes, file.dependency)))
    };
    encoded.into_iter().map(read).collect()
}

/// The imports of `files` that are not among them.
fn missing(files: &Files) -> BTreeSet<String> {
    let imports = files.values().flat_map(|(_, imports)| imports);
    imports.filter(|name| !files.contains_key(*name)).cloned().collect()
}

/// A service's `own` files come first, since two services may use one name for different files.
fn service(name: &str, mut own: Files, known: &Files) -> anyhow::Result<ServiceDescriptor> {
    while let Some(import) = missing(&own).pop_first() {
        let file =
            known.get(&import).with_context(|| format!("the server did not send {import}"))?;
        own.insert(import, file.clone());
    }
    let mut set = Vec::new();
    own.values().for_each(|(bytes, _)| encoding::bytes::encode(1, bytes, &mut set));
    let service = DescriptorPool::decode(&*set)?.get_service_by_name(name);
    service.context("the files that the server sent do not define it")
}
