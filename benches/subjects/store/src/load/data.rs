//! The spans that every store is given: a shop's traces, each a function of its number.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use fastrand::Rng;
use spanwire_trace::{Event, Resource, Scope, Span, SpanId, SpanKind, SpanStatus, TraceId, Value};

/// A root, and the two ends of eleven calls.
pub const TRACE_SPANS: u64 = 23;
/// A thousand traces a second, which is what a process records by default.
const TRACE_EVERY: u64 = 1_000_000;
pub const FRONTEND: &str = "frontend";
/// Each root has it, with a value of its own.
pub const RARE_KEY: &str = "order.id";
/// One trace in 500 takes longer than this, and no other comes close.
pub const SLOW_MS: u64 = 2000;

/// A service calls only those after it.
const SERVICES: [(&str, [&str; 3]); 8] = [
    (FRONTEND, ["/cart", "/checkout", "/product/{id}"]),
    ("checkout", ["PlaceOrder", "Quote", "Validate"]),
    ("cart", ["GetCart", "AddItem", "EmptyCart"]),
    ("recommend", ["ListRelated", "Rank", "Similar"]),
    ("payments", ["Charge", "Refund", "Authorize"]),
    ("shipping", ["GetQuote", "ShipOrder", "Track"]),
    ("catalog", ["GetProduct", "ListProducts", "Search"]),
    ("stock", ["Reserve", "Release", "Count"]),
];
const REPLICAS: usize = 2;
pub const PROCESSES: usize = SERVICES.len() * REPLICAS;

pub struct Data {
    pub traces: u64,
    /// When the first trace starts. The last starts a minute before this was made.
    pub start: u64,
    resources: Vec<Arc<Resource>>,
    scope: Arc<Scope>,
    /// By service and method.
    names: Vec<[Arc<str>; 3]>,
    /// Whether spans have about eleven attributes of their own, and not three or four.
    pub is_detailed: bool,
}

/// A span, and the number of the process that recorded it.
pub type Recorded = (usize, Span);

impl Data {
    /// Enough whole traces for this many spans.
    pub fn new(spans: u64) -> Data {
        let traces = spans.div_ceil(TRACE_SPANS);
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let name = |(service, methods): (&str, [&str; 3])| {
            methods.map(|method| match service {
                FRONTEND => format!("POST {method}").into(),
                _ => format!("shop.{service}/{method}").into(),
            })
        };
        Data {
            traces,
            start: (now - 60) * 1_000_000_000 - traces * TRACE_EVERY,
            resources: (0..PROCESSES).map(resource).collect(),
            scope: Arc::new(Scope { name: "spanwire".into(), ..Scope::default() }),
            names: SERVICES.map(name).into(),
            is_detailed: false,
        }
    }

    pub fn spans(&self) -> u64 {
        self.traces * TRACE_SPANS
    }

    pub fn is_slow(number: u64) -> bool {
        number % 500 == 7
    }

    /// The spans of one trace, with its root last.
    pub fn trace(&self, number: u64) -> Vec<Recorded> {
        let mut random = Rng::with_seed(Rng::with_seed(number).u64(..));
        let id = TraceId::new(random.u128(1..)).expect("not zero");
        let start = self.start + number * TRACE_EVERY + random.u64(..TRACE_EVERY);
        let mut trace = Builder { data: self, random, id, spans: Vec::new() };
        let method = trace.random.usize(..3);
        let process = trace.random.usize(..REPLICAS);
        let mut root = trace.open(process, &self.names[0][method], None, start);
        let end = trace.serve(process, &root, 11);
        let stall = if Data::is_slow(number) { SLOW_MS * 1_000_000 + trace.time(3e8) } else { 0 };
        (root.kind, root.duration) = (SpanKind::Server, end - start + stall);
        root.attributes = vec![
            ("http.request.method".into(), text("POST")),
            ("http.route".into(), text(SERVICES[0].1[method])),
            ("http.response.status_code".into(), Value::Int(200)),
            ("user.id".into(), Value::Int(trace.random.i64(0..100_000))),
            (RARE_KEY.into(), text(&format!("ord-{:012x}", trace.random.u64(..1 << 48)))),
        ];
        trace.spans.push((process, root));
        if self.is_detailed {
            trace.add_details();
        }
        trace.spans
    }

    /// Each process's spans in order, cut wherever `is_full` says before the next is added.
    pub fn batches(
        &self,
        is_full: impl Fn(&[Span], &Span) -> bool,
        emit: impl FnMut(usize, Vec<Span>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.batches_of(0..self.traces, is_full, emit)
    }

    /// The same for some of the traces.
    pub fn batches_of(
        &self,
        traces: std::ops::Range<u64>,
        is_full: impl Fn(&[Span], &Span) -> bool,
        mut emit: impl FnMut(usize, Vec<Span>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut batches = vec![Vec::new(); PROCESSES];
        for (process, span) in traces.flat_map(|number| self.trace(number)) {
            let batch = &mut batches[process];
            if !batch.is_empty() && is_full(batch, &span) {
                emit(process, std::mem::take(batch))?;
            }
            batch.push(span);
        }
        let mut rest = batches.into_iter().enumerate().filter(|(_, batch)| !batch.is_empty());
        rest.try_for_each(|(process, batch)| emit(process, batch))
    }

    /// A time by which every span has ended.
    pub fn end(&self) -> u64 {
        self.start + self.traces * TRACE_EVERY + 30_000_000_000
    }
}

struct Builder<'a> {
    data: &'a Data,
    random: Rng,
    id: TraceId,
    spans: Vec<Recorded>,
}

impl Builder<'_> {
    /// Eight more attributes for each span: three that follow from its name, three that its trace
    /// shares, and two that are drawn for it.
    fn add_details(&mut self) {
        let tenant = text(&format!("tenant-{:03}", self.random.u32(..1000)));
        let tier = text(["free", "plus", "business"][self.random.usize(..3)]);
        let version = text(&format!("4.{}.{}", self.random.u8(..5), self.random.u8(..4)));
        for (_, span) in &mut self.spans {
            let (service, method) = span.name.split_once('/').unwrap_or_default();
            let details = [
                ("rpc.service", text(service)),
                ("rpc.method", text(method)),
                ("network.transport", text("tcp")),
                ("tenant.id", tenant.clone()),
                ("tenant.tier", tier.clone()),
                ("app.version", version.clone()),
                ("thread.id", Value::Int(self.random.i64(1..=8))),
                ("retry.count", Value::Int((self.random.u8(..50) == 0).into())),
            ];
            span.attributes.extend(details.map(|(key, value)| (key.into(), value)));
        }
    }

    /// Makes `calls` calls beneath a server span, and returns when that span ends.
    fn serve(&mut self, process: usize, server: &Span, mut calls: usize) -> u64 {
        let mut now = server.start + self.time(40e3);
        while calls > 0 {
            let service = self.random.usize(process / REPLICAS + 1..SERVICES.len());
            let beneath =
                if service + 1 < SERVICES.len() { self.random.usize(..calls.min(5)) } else { 0 };
            calls -= 1 + beneath;
            now = self.call(process, server.span_id, service, now, beneath) + self.time(20e3);
        }
        now + self.time(400e3)
    }

    fn call(
        &mut self,
        caller: usize,
        parent: SpanId,
        service: usize,
        at: u64,
        calls: usize,
    ) -> u64 {
        let name = &self.data.names[service][self.random.usize(..3)];
        let callee = service * REPLICAS + self.random.usize(..REPLICAS);
        let mut client = self.open(caller, name, Some(parent), at);
        let arrival = at + self.time(150e3);
        let mut server = self.open(callee, name, Some(client.span_id), arrival);
        let served = self.serve(callee, &server, calls);
        let end = served + self.time(150e3);
        (server.kind, server.duration) = (SpanKind::Server, served - arrival);
        (client.kind, client.duration) = (SpanKind::Client, end - at);

        let failed = self.random.u32(..200) == 0;
        for span in [&mut client, &mut server] {
            let code = text(if failed { "UNAVAILABLE" } else { "OK" });
            span.attributes.push(("rpc.system.name".into(), text("spanwire")));
            span.attributes.push(("rpc.response.status_code".into(), code));
            if failed {
                span.status = SpanStatus::Error("the connection pool is exhausted".into());
            }
        }
        client.attributes.extend([
            ("server.address".into(), text(&format!("{}:7000", SERVICES[service].0))),
            ("spanwire.response_bytes".into(), Value::Int(self.time(600.0) as i64)),
        ]);
        let extras = [
            ("item.count", Value::Int(self.random.i64(1..12))),
            ("cache.hit", Value::Bool(self.random.u8(..10) > 1)),
            ("product.id", text(&format!("SKU-{:05}", self.time(300.0)))),
        ];
        let extras = extras.into_iter().take(self.random.usize(..=3));
        server.attributes.extend(extras.map(|(key, value)| (key.into(), value)));
        if self.random.u32(..20) == 0 {
            let (time, name) =
                (self.random.u64(arrival..served), "waiting for a connection".into());
            server.events.push(Event { time, name, attributes: Vec::new(), dropped_attributes: 0 });
        }
        self.spans.extend([(callee, server), (caller, client)]);
        end
    }

    fn open(
        &mut self,
        process: usize,
        name: &Arc<str>,
        parent_id: Option<SpanId>,
        start: u64,
    ) -> Span {
        let id = SpanId::new(self.random.u64(1..)).expect("not zero");
        let (resource, scope) = (self.data.resources[process].clone(), self.data.scope.clone());
        Span { parent_id, start, flags: 1, resource, scope, ..Span::new(self.id, id, name.clone()) }
    }

    /// Nearly log-normal around this median, with all its digits random.
    fn time(&mut self, median: f64) -> u64 {
        let normal: f64 = (0..4).map(|_| self.random.f64() - 0.5).sum();
        (median * (1.5 * normal).exp()) as u64 + 1
    }
}

fn resource(process: usize) -> Arc<Resource> {
    let service = SERVICES[process / REPLICAS].0;
    let attributes = vec![
        ("service.name".into(), text(service)),
        (
            "service.instance.id".into(),
            text(&format!("{:016x}", Rng::with_seed(process as u64).u64(..))),
        ),
        ("host.name".into(), text(&format!("{service}-{}", process % REPLICAS))),
        ("process.pid".into(), Value::Int(4000 + process as i64)),
    ];
    Arc::new(Resource { attributes, ..Resource::default() })
}

pub fn text(text: &str) -> Value {
    Value::Str(text.into())
}
