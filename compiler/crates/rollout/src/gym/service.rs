//! A Python process that is no plant, under the same supervision and protocol.

use std::sync::Arc;

use treeforge_policy::Result;

use super::Options;
use super::protocol::Kind;
use super::worker::{Modules, Role, Worker};

/// Python modules that answer requests. The process ends when this is dropped.
pub struct PythonService(Worker);

impl PythonService {
    /// Loads the `modules`, each a name and a source, which may import `treeforge_serving`. The last
    /// one defines `serve_requests`. Errors start with `name`, and a failed import says to install
    /// `requirement`.
    pub fn spawn(
        name: &str,
        requirement: &'static str,
        modules: Modules,
        options: &Options,
    ) -> Result<Self> {
        let role = Role::Service {
            requirement,
            modules,
        };
        Worker::spawn_as(role, name, options, &Arc::default()).map(Self)
    }

    /// The reply to `request`.
    pub fn send_request(&mut self, request: &[u8]) -> Result<Vec<u8>> {
        (self.0).send_request(Kind::Service, request, |reply| Ok(reply.to_vec()))
    }
}
