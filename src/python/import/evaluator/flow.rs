//! The ways in which a statement can end, and what follows from several that each may happen.

use std::rc::Rc;

use super::state::Evaluator;
use super::value::{Exception, Value};

/// How a statement surely ends. `Ok` means that the next one may run.
pub type Flow = Result<(), Exit>;

#[derive(Debug)]
pub enum Exit {
    Return(Value),
    Break,
    Continue,
    Raise(Rc<Exception>),
}

impl From<Rc<Exception>> for Exit {
    fn from(exception: Rc<Exception>) -> Self {
        Self::Raise(exception)
    }
}

impl Evaluator<'_> {
    /// Combines the ends of alternatives, exactly one of which runs. The result is an exit only if
    /// none of them goes on. It is an exception only if all of them raise.
    pub fn merge(&mut self, mut flows: Vec<Flow>) -> Flow {
        let rank = |flow: &Flow| match flow {
            Ok(()) => 0,
            Err(Exit::Continue) => 1,
            Err(Exit::Break) => 2,
            Err(Exit::Return(_)) => 3,
            Err(Exit::Raise(exception)) => 4 + u8::from(exception.failure.is_none()),
        };
        flows.sort_by_key(rank);
        let mut flows = flows.into_iter();
        let first = flows.next().unwrap_or(Ok(()));
        flows.for_each(|flow| self.may_end_in(flow));
        first
    }

    /// Records that the current code might be left in this way.
    pub fn may_end_in(&mut self, flow: Flow) {
        let regions = &mut self.heap.regions;
        match flow {
            Ok(()) => return,
            Err(Exit::Raise(exception)) => return self.may_raise(exception),
            Err(Exit::Break) => regions.jumps.breaks += 1,
            Err(Exit::Continue) => regions.jumps.continues += 1,
            Err(Exit::Return(value)) => {
                regions.jumps.returns += 1;
                let earlier = self.call.returned.take();
                self.call.returned =
                    Some(earlier.map_or(value.clone(), |it| self.either(&it, &value)));
            }
        }
        self.heap.regions.speculate();
    }

    /// Returns a value that is one of these two. Changes to them can then no longer be followed.
    pub fn either(&mut self, first: &Value, second: &Value) -> Value {
        if !first.is_same(second) {
            for value in [first, second] {
                self.escape_functions(value);
                self.heap.open_container(value);
            }
        }
        first.join(second)
    }
}
