//! The process that loads an FMU. It serves requests on its main thread until its input closes.

pub(crate) mod ffi;
mod instance;
mod local;
mod session;
pub(crate) mod status;
mod transfer;

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::Path;

use serde::Serialize;
use treeforge_envs::Step;
use treeforge_policy::{OwnedController, Result};
use treeforge_rollout::{Batch, Evaluator, Job, LocalEvaluator, record_episodes};

use self::local::LocalSimulator;
use self::session::Session;
use self::status::{Field, Progress};
use crate::lock;
use crate::protocol::{
    Observation, Reply, Request, Setup, Trajectory, WorkerOptions, encode_message, read_message,
};

/// The `main` of a worker.
pub(crate) fn serve_requests() -> io::Result<()> {
    let (requests, mut replies) = duplicate_standard_streams()?;
    ffi::redirect_standard_streams();
    let mut requests = BufReader::new(requests);
    let setup: Setup = read_message(&mut requests)?;
    let options: WorkerOptions = read_message(&mut requests)?;
    #[cfg(unix)]
    std::thread::Builder::new().spawn(move || exit_with_parent(options.parent_id))?;
    // Episodes then run on this thread, which is the only one that calls the FMU.
    let threads = rayon::ThreadPoolBuilder::new().num_threads(1);
    (threads.use_current_thread().build_global()).map_err(io::Error::other)?;

    let directory = std::env::current_dir()?;
    let plant = LocalSimulator::new(Session::new(&setup, options, Progress::create()?));
    while let Ok(request) = read_message(&mut requests) {
        replies.write_all(&serve_request(&plant, request, &directory)?)?;
    }
    lock(&plant.session).instance.free();
    // Some libraries crash when they are unloaded.
    std::mem::forget(plant);
    Ok(())
}

/// Private copies of standard input and output, which the FMU's own reads and prints do not reach.
fn duplicate_standard_streams() -> io::Result<(File, File)> {
    #[cfg(unix)]
    let (input, output) = {
        use std::os::fd::AsFd;
        let input = io::stdin().as_fd().try_clone_to_owned()?;
        (input, io::stdout().as_fd().try_clone_to_owned()?)
    };
    #[cfg(windows)]
    let (input, output) = {
        use std::os::windows::io::AsHandle;
        let input = io::stdin().as_handle().try_clone_to_owned()?;
        (input, io::stdout().as_handle().try_clone_to_owned()?)
    };
    Ok((input.into(), output.into()))
}

/// Ends this process and its children once the parent is gone, even if the FMU hangs.
#[cfg(unix)]
fn exit_with_parent(parent_id: u32) {
    while std::os::unix::process::parent_id() == parent_id {
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    ffi::kill_process_group(std::process::id());
}

/// The encoded reply, or the encoded cause of the FMU's failure.
fn serve_request(
    plant: &LocalSimulator<'_>,
    request: Request<OwnedController>,
    directory: &Path,
) -> io::Result<Vec<u8>> {
    let observe = |session: &Session<'_>, step: Step| Observation {
        inputs: session.inputs().to_vec(),
        signals: session.signals.clone(),
        reward: step.reward,
        terminated: step.ended,
    };
    match request {
        Request::Evaluate(jobs, conditions) => {
            let episodes = jobs.iter().flat_map(|(controller, seeds)| {
                let controller = controller.controller();
                seeds.clone().map(move |seed| Job {
                    controller,
                    seeds: seed..seed + 1,
                })
            });
            serve_items(plant, episodes, |job| {
                let mut outcomes =
                    LocalEvaluator(plant).evaluate(Batch::new(&[job], &conditions))?;
                Ok(outcomes.remove(0).remove(0))
            })
        }
        Request::Record(controller, seeds, conditions) => {
            let controller = controller.controller();
            serve_items(plant, seeds, |seed| {
                Ok(record_episodes(plant, controller, seed..seed + 1, &conditions)?.remove(0))
            })
        }
        Request::Simulate {
            rows,
            commands,
            inputs,
        } => serve_items(plant, rows, |row| -> Result<Trajectory> {
            match lock(&plant.session).simulate(&row, &commands, &inputs) {
                Err(failure) if failure.is_rejection => {
                    Ok(Err(match status::read_last_message(directory) {
                        Some(message) => format!("{}: {message}", failure.cause),
                        None => failure.cause,
                    }))
                }
                outcome => Ok(Ok(outcome?)),
            }
        }),
        Request::Probe(script) => serve_items(plant, [script], |script| {
            Ok(lock(&plant.session).run_script(&script)?)
        }),
        Request::Start(seed, signal_indices) => serve_items(plant, [seed], |seed| {
            let session = &mut *lock(&plant.session);
            session.start(seed, &[], &signal_indices)?;
            Ok(observe(session, Step::default()))
        }),
        Request::Step(action) => serve_items(plant, [action], |action| {
            let session = &mut *lock(&plant.session);
            let step = session.step(&action)?;
            Ok(observe(session, step))
        }),
    }
}

/// Runs `items` until one fails, or until the process is exhausted.
fn serve_items<I, T: Serialize>(
    plant: &LocalSimulator<'_>,
    items: impl IntoIterator<Item = I>,
    mut run_item: impl FnMut(I) -> Result<T>,
) -> io::Result<Vec<u8>> {
    let mut reply = Reply {
        results: Vec::new(),
        is_exhausted: false,
    };
    for (index, item) in (0..).zip(items) {
        (lock(&plant.session).instance.progress).set(Field::ItemIndex, index);
        match run_item(item) {
            Ok(result) => reply.results.push(result),
            Err(cause) => return encode_message(&Err::<Reply<T>, _>(cause.to_string())),
        }
        reply.is_exhausted = lock(&plant.session).is_exhausted();
        if reply.is_exhausted {
            break;
        }
    }
    encode_message(&Ok::<_, String>(reply))
}
