//! Runs loops. Known items are gone through one by one. For unknown ones, the body may run.

use super::flow::{Exit, Flow};
use super::heap::Item;
use super::regions::Mark;
use super::state::Evaluator;
use crate::python::import::code::{Expr, Statement};

const MAX_WHILE_ITERATIONS: usize = 200;

impl Evaluator<'_> {
    pub fn run_for(
        &mut self,
        target: &Expr,
        items: &Expr,
        body: &[Statement],
        otherwise: &[Statement],
    ) -> Flow {
        let items = self.eval(items)?;
        let (items, evidence, mark) =
            (self.items(&items), self.evidence.take(), self.heap.regions.mark());
        let flow = self.for_each(items, |evaluator, item| {
            evaluator.evidence = evidence.clone();
            evaluator.run_iteration(item.is_sure, |evaluator| {
                evaluator.assign(target, item.value.clone())?;
                evaluator.run_block(body)
            })
        });
        self.end_loop(mark, flow, otherwise)
    }

    pub fn run_while(&mut self, test: &Expr, body: &[Statement], otherwise: &[Statement]) -> Flow {
        let mark = self.heap.regions.mark();
        let mut iterate = || {
            for iteration in 0.. {
                let test = self.eval(test)?;
                // After a possible jump out, further iterations would tell nothing new.
                let is_last = iteration == MAX_WHILE_ITERATIONS
                    || self.is_exhausted()
                    || self.heap.regions.jumps != mark.jumps;
                match self.truth(&test) {
                    Some(false) => break,
                    Some(true) if !is_last => self.run_iteration(true, |it| it.run_block(body))?,
                    _ => return self.run_iteration(false, |it| it.run_block(body)),
                }
            }
            Ok(())
        };
        let flow = iterate();
        self.end_loop(mark, flow, otherwise)
    }

    /// Calls `run` for each item. Once there is no work left, one unknown item stands for the rest.
    pub fn for_each<E>(
        &mut self,
        items: Vec<Item>,
        mut run: impl FnMut(&mut Self, Item) -> Result<(), E>,
    ) -> Result<(), E> {
        for item in items {
            if self.is_exhausted() {
                return run(self, Item::MORE);
            }
            run(self, item)?;
        }
        Ok(())
    }

    fn run_iteration(&mut self, is_sure: bool, mut run: impl FnMut(&mut Self) -> Flow) -> Flow {
        let (mark, guard) = (self.heap.regions.mark(), self.guard.clone());
        let flow = match is_sure {
            true => run(self),
            false => {
                // A second pass sees what the first has changed. Nested loops get one, for speed.
                for _ in 0..if self.heap.regions.is_speculative { 1 } else { 2 } {
                    let flow = self.speculate(&mut run);
                    self.may_end_in(flow);
                }
                Ok(())
            }
        };
        self.guard = guard;
        let may_have_continued = self.heap.regions.jumps.continues != mark.jumps.continues;
        if may_have_continued {
            self.heap.regions.jumps.continues = mark.jumps.continues;
            self.heap.regions.leave(mark);
        }
        match flow {
            Err(Exit::Continue) => Ok(()),
            flow if may_have_continued => self.merge(vec![flow, Ok(())]),
            flow => flow,
        }
    }

    fn end_loop(&mut self, mark: Mark, flow: Flow, otherwise: &[Statement]) -> Flow {
        let may_have_broken = self.heap.regions.jumps.breaks != mark.jumps.breaks;
        self.heap.regions.jumps.breaks = mark.jumps.breaks;
        if may_have_broken {
            self.heap.regions.leave(mark);
        }
        let flow = match flow {
            Err(Exit::Break) => return Ok(()),
            Ok(()) if may_have_broken => self.speculate(|it| it.run_block(otherwise)),
            Ok(()) => self.run_block(otherwise),
            exit => exit,
        };
        if may_have_broken { self.merge(vec![flow, Ok(())]) } else { flow }
    }
}
