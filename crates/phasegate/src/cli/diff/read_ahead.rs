//! Parses traffic on another thread, while this one plays it.

use std::{io::Read, mem, ops::ControlFlow, sync::mpsc, thread};

use phasegate_recordings::{Entry, Error, Options, Recorded};

/// Like [`phasegate_recordings::read`]. It is at most three batches ahead.
pub(super) fn read_ahead(
    input: impl Read + Send,
    options: Options,
    mut each: impl FnMut(&mut Entry),
) -> Result<(), Error> {
    let (give, batches) = mpsc::sync_channel::<Vec<Entry>>(2);
    // Memory is freed fastest by the thread that allocated it.
    let (give_back, played) = mpsc::channel::<Vec<Entry>>();
    thread::scope(|scope| {
        let reader = thread::Builder::new().spawn_scoped(scope, move || {
            let mut batch = Vec::new();
            let mut size = 0;
            let outcome = phasegate_recordings::read(input, options, |entry| {
                size += size_of::<Entry>() + entry.request.as_ref().map_or(0, size_held);
                batch.push(entry);
                if size < BATCH_SIZE {
                    return ControlFlow::Continue(());
                }
                let was_taken = give.send(mem::take(&mut batch)).is_ok();
                size = 0;
                batch = played.try_iter().last().unwrap_or_default();
                batch.clear();
                if was_taken { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            });
            _ = give.send(batch);
            outcome
        })?;
        for mut batch in batches {
            batch.iter_mut().for_each(&mut each);
            _ = give_back.send(batch);
        }
        reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn size_held(request: &Recorded) -> usize {
    let headers = request.headers.iter().map(|(name, value)| name.len() + value.len());
    request.url.target.len() + request.body.len() + headers.sum::<usize>()
}

const BATCH_SIZE: usize = 256 * 1024;
