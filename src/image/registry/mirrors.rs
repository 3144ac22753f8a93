//! A registry and its mirrors, tried in turn.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use tracing::warn;

use super::context::Context;
use super::endpoint::Endpoint;
use super::failure::{Failure, Kind};
use super::session::Session;
use crate::image::Reference;

pub struct Mirrors {
    /// The mirrors in the site's order, then the registry.
    servers: Vec<Server>,
    /// The index of the server that answered last.
    in_use: AtomicUsize,
}

struct Server {
    session: Session,
    /// A server that has failed is asked last from then on.
    demoted: AtomicBool,
}

/// Identifies the server that an answer came from.
#[derive(Clone, Copy)]
pub struct ServerId(usize);

impl Mirrors {
    pub fn new(reference: &Reference, context: &Arc<Context>) -> Self {
        let host = context.settings.hosts.get(reference.registry());
        let mirrors = host.into_iter().flat_map(|host| &host.mirrors);
        let server = |mirror| Server {
            session: Session::new(Endpoint::new(reference, mirror, context)),
            demoted: false.into(),
        };
        Self {
            servers: mirrors.map(Some).chain([None]).map(server).collect(),
            in_use: usize::MAX.into(),
        }
    }

    /// The number of servers: the mirrors and the registry.
    pub fn count(&self) -> usize {
        self.servers.len()
    }

    pub fn session(&self, ServerId(index): ServerId) -> &Session {
        &self.servers[index].session
    }

    /// Gives each server one `attempt`, until one succeeds.
    pub fn ask<T>(
        &self,
        attempt: impl Fn(&Session) -> Result<T, Failure>,
    ) -> Result<(T, ServerId), Failure> {
        let mut order: Vec<_> = self.servers.iter().enumerate().collect();
        order.sort_by_cached_key(|(_, server)| server.demoted.load(Relaxed));
        let mut failures = Vec::new();
        for (index, server) in order {
            match attempt(&server.session) {
                Ok(answer) => {
                    self.in_use.store(index, Relaxed);
                    for (index, failure) in &failures {
                        self.demote(ServerId(*index), failure);
                    }
                    return Ok((answer, ServerId(index)));
                }
                Err(failure) => failures.push((index, failure)),
            }
        }
        Err(self.combine(failures))
    }

    /// Moves a failed mirror to the end of the order, unless it merely lacks a blob or ranges.
    pub fn demote(&self, ServerId(index): ServerId, failure: &Failure) {
        let server = &self.servers[index];
        let is_mirror = index + 1 < self.servers.len();
        let is_at_fault = !matches!(failure.kind, Kind::Missing | Kind::NoRanges);
        if is_mirror && is_at_fault && !server.demoted.swap(true, Relaxed) {
            warn!(
                "passing over the mirror {}: {failure}",
                server.session.endpoint.host
            );
        }
    }

    /// Merges all servers' failures. The registry's decides the kind, unless a mirror is worth a
    /// retry.
    fn combine(&self, mut failures: Vec<(usize, Failure)>) -> Failure {
        failures.sort_by_key(|&(index, _)| index);
        let (_, mut combined) = failures.pop().expect("the registry was asked");
        for (index, failure) in failures {
            let is_needed =
                index == self.in_use.load(Relaxed) || combined.kind == Kind::Unreachable;
            if failure.kind.is_temporary() && is_needed
                || failure.kind == Kind::Silent && combined.kind == Kind::Transient
                || failure.kind == Kind::NoRanges
            {
                combined.kind = failure.kind;
            }
            let mirror = &self.servers[index].session.endpoint.host;
            combined.message += &format!("; mirror {mirror}: {failure}");
        }
        combined
    }
}
