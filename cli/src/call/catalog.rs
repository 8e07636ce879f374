//! A server's services, learned by reflection or from a file, and finding a method among them.

use std::fs;
use std::path::Path;

use anyhow::{Context, bail};
use prost_reflect::{DescriptorPool, MethodDescriptor, ServiceDescriptor};

use super::reflect;
use super::target::Target;

/// Each service has a pool of its own, since two of them may use one name for different files.
pub(super) struct Catalog(Vec<ServiceDescriptor>);

pub(super) enum Found {
    Method(MethodDescriptor),
    List(Vec<MethodDescriptor>),
}

impl Catalog {
    pub(super) fn read(path: &Path) -> anyhow::Result<Catalog> {
        let shown = path.display();
        let bytes = fs::read(path).with_context(|| format!("cannot read {shown}"))?;
        let pool = DescriptorPool::decode(&*bytes).with_context(|| {
            format!(
                "{shown} is not a FileDescriptorSet with its imports, as `descriptor_set` writes"
            )
        })?;
        Ok(Catalog(pool.services().collect()))
    }

    pub(super) async fn fetch(target: &Target) -> anyhow::Result<Catalog> {
        reflect::services(target).await.map(Catalog)
    }

    pub(super) fn methods(&self) -> impl Iterator<Item = MethodDescriptor> {
        self.0.iter().flat_map(ServiceDescriptor::methods)
    }

    /// The method, or the service's methods, whose full name is `name` or ends with it.
    pub(super) fn find(&self, name: &str) -> anyhow::Result<Found> {
        let dotted = name.replace('/', ".");
        let wanted = dotted.trim_matches('.');
        let ending = format!(".{wanted}");
        let exact = |full: &str| full == wanted;
        let partial = |full: &str| full.ends_with(&ending);
        for fits in [&exact as &dyn Fn(&str) -> bool, &partial] {
            let methods: Vec<_> = self.methods().filter(|m| fits(m.full_name())).collect();
            let of_service: Vec<_> =
                self.methods().filter(|m| fits(m.parent_service().full_name())).collect();
            // A name that fits a service too lists it, as listing cannot do harm.
            match &methods[..] {
                _ if !of_service.is_empty() => return Ok(Found::List(of_service)),
                [] => {}
                [method] => return Ok(Found::Method(method.clone())),
                several => bail!("{name} could be {}; give more of the name", either(several)),
            }
        }
        let loose = |name: &str| name.rsplit('.').next().map(|s| s.to_lowercase().replace('_', ""));
        let close: Vec<_> = self.methods().filter(|m| loose(m.name()) == loose(wanted)).collect();
        match close.is_empty() {
            true => bail!("there is no method or service {name}; leave it out to list them all"),
            false => bail!("there is no method {name}; did you mean {}?", either(&close)),
        }
    }

    /// The types of `method`, then any others that are known: an `Any` may hold one of those.
    pub(super) fn types_for(&self, method: &MethodDescriptor) -> DescriptorPool {
        let mut pool = method.parent_pool().clone();
        let others = self.0.iter().map(|service| service.parent_pool().clone());
        for other in others.chain([DescriptorPool::global()]) {
            // One that clashes is left out whole, and the method's own types stand.
            let _ = pool.decode_file_descriptor_set(&*other.encode_to_vec());
        }
        pool
    }
}

/// `package.Service/Method`.
pub(super) fn wire_name(method: &MethodDescriptor) -> String {
    format!("{}/{}", method.parent_service().full_name(), method.name())
}

fn either(methods: &[MethodDescriptor]) -> String {
    methods.iter().map(wire_name).collect::<Vec<_>>().join(" or ")
}
