//! Makes the call, whichever of the four kinds it is, and prints what comes back.

use std::future::pending;
use std::thread;

use anyhow::{Context as _, bail};
use futures_util::stream::{self, BoxStream, StreamExt};
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, MethodDescriptor};
use spanwire::codegen::{self, Kind, Method};
use spanwire::trace::Context;
use spanwire::{Call, Channel, Metadata, Status, Streaming};
use tokio::sync::mpsc;

use super::catalog::{Catalog, wire_name};
use super::raw::Raw;
use super::{Arguments, json};
use crate::output;

pub(super) async fn call(
    arguments: &Arguments,
    catalog: &Catalog,
    method: &MethodDescriptor,
) -> anyhow::Result<()> {
    let types = catalog.types_for(method);
    let widen = |own: MessageDescriptor| types.get_message_by_name(own.full_name()).unwrap_or(own);
    let (request, reply) = (widen(method.input()), widen(method.output()));
    let channel: Channel = arguments.target.channel()?.connect()?;
    let name: &'static str = wire_name(method).leak();
    // The process makes one call, so leaking its method costs nothing.
    let of_kind = |kind| &*Box::leak(Box::new(Method::new(name, kind, false)));

    let context = Context::current().or_new_trace(name);
    let json = arguments.json.as_deref();
    let (report_bad_input, mut bad_input) = mpsc::channel(1);
    let started = context.clone().scope(|| -> anyhow::Result<_> {
        let started = if method.is_client_streaming() {
            let requests = many(json, request, report_bad_input)?;
            if method.is_server_streaming() {
                Started::Many(codegen::bidirectional(
                    &channel,
                    of_kind(Kind::Bidirectional),
                    requests,
                ))
            } else {
                Started::One(codegen::client_streaming(
                    &channel,
                    of_kind(Kind::ClientStreaming),
                    requests,
                ))
            }
        } else {
            let request = one(json, request)?;
            if method.is_server_streaming() {
                Started::Many(codegen::server_streaming(
                    &channel,
                    of_kind(Kind::ServerStreaming),
                    request,
                ))
            } else {
                Started::One(codegen::unary(&channel, of_kind(Kind::Unary), request))
            }
        };
        Ok(started)
    })?;

    let printer = Printer { arguments, reply, types };
    let result = tokio::select! {
        // In this order, so that Ctrl-C is caught before the call starts.
        biased;
        Ok(()) = tokio::signal::ctrl_c() => Err(Status::cancelled("interrupted").into()),
        Some(error) = bad_input.recv() => Err(error),
        result = printer.print(started) => result,
    };
    if let Some(status) = result.as_ref().err().and_then(|error| error.downcast_ref()) {
        printer.explain(status);
    }
    match context.trace_id() {
        Some(id) if context.is_sampled() => output::report(format_args!("trace {id}")),
        Some(id) => output::report(format_args!("trace {id} (not sampled)")),
        None => {}
    }
    result
}

fn one(json: Option<&str>, schema: MessageDescriptor) -> anyhow::Result<DynamicMessage> {
    let Some(json) = json else { return Ok(DynamicMessage::new(schema)) };
    let mut messages = json::read(json, schema)?;
    let first = messages.next().context("the request is blank; an empty one is written {}")??;
    if messages.next().transpose()?.is_some() {
        bail!("this method takes one request, and several were given");
    }
    Ok(first)
}

/// Standard input is sent as it comes. Anything else is checked whole before the call starts.
fn many(
    json: Option<&str>,
    schema: MessageDescriptor,
    bad_input: mpsc::Sender<anyhow::Error>,
) -> anyhow::Result<BoxStream<'static, DynamicMessage>> {
    if json != Some(json::STDIN) {
        let messages = json::read(json.unwrap_or(""), schema)?.collect::<Result<Vec<_>, _>>()?;
        return Ok(stream::iter(messages).boxed());
    }
    let (sender, mut receiver) = mpsc::channel(16);
    thread::spawn(move || match json::read(json::STDIN, schema) {
        Ok(mut messages) => messages.all(|message| sender.blocking_send(message).is_ok()),
        Err(error) => sender.blocking_send(Err(error)).is_ok(),
    });
    let requests = stream::poll_fn(move |cx| receiver.poll_recv(cx)).then(move |message| {
        let bad_input = bad_input.clone();
        async move {
            match message {
                Ok(message) => message,
                // The stream must not end, or the server would take a part for the whole.
                Err(error) => {
                    let _ = bad_input.send(error).await;
                    pending().await
                }
            }
        }
    });
    Ok(requests.boxed())
}

/// A call, by how many replies it has.
enum Started {
    One(Call<Raw>),
    Many(Call<Streaming<Raw>>),
}

struct Printer<'a> {
    arguments: &'a Arguments,
    reply: MessageDescriptor,
    types: DescriptorPool,
}

impl Printer<'_> {
    async fn print(&self, started: Started) -> anyhow::Result<()> {
        let target = &self.arguments.target;
        match started {
            Started::One(call) => {
                let (reply, metadata) = target.prepare(call).with_metadata().await?;
                self.reply(&reply, true)?;
                self.metadata(&metadata);
            }
            Started::Many(call) => {
                let mut replies = target.prepare(call).await?;
                while let Some(reply) = replies.recv().await?
                    && self.reply(&reply, false)?
                {}
                self.metadata(replies.metadata());
            }
        }
        Ok(())
    }

    /// Prints a reply, and says whether anyone is still reading.
    fn reply(&self, reply: &Raw, pretty: bool) -> anyhow::Result<bool> {
        let json = json::write(self.reply.clone(), &reply.0, pretty)
            .context("the server replied, but its reply cannot be shown as JSON")?;
        let mut delivered = false;
        output::print(|out| {
            writeln!(out, "{json}").and_then(|()| out.flush()).map(|()| delivered = true)
        })?;
        Ok(delivered)
    }

    fn metadata(&self, metadata: &Metadata) {
        for (key, value) in metadata.iter().filter(|_| self.arguments.verbose) {
            output::report(format_args!("metadata {key}: {}", String::from_utf8_lossy(value)));
        }
    }

    /// Prints what came with a failure.
    fn explain(&self, status: &Status) {
        self.metadata(status.metadata());
        for detail in status.details() {
            let name = detail.type_url.rsplit('/').next().unwrap_or_default();
            let schema = self.types.get_message_by_name(name);
            let json = schema.and_then(|schema| json::write(schema, &detail.value, false).ok());
            let shown = json.unwrap_or_else(|| format!("b\"{}\"", detail.value.escape_ascii()));
            output::report(format_args!("detail {name}: {shown}"));
        }
    }
}
