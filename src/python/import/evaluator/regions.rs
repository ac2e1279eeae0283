//! Tracks which code surely runs.
//!
//! Code that may or may not run is a region: a branch of an undecided `if`, or what follows an
//! undecided `return`. The evaluator runs it once, on the one heap. A write in a region holds while
//! the region lasts. Afterwards the name has either that value or its earlier one.

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Region(u32);

impl Region {
    /// The code that surely runs.
    pub const SURE: Self = Self(0);
    /// A region that is never active.
    pub const ENDED: Self = Self(u32::MAX);
}

#[derive(Debug, Default)]
pub struct Regions {
    /// The regions that the current code is in, outermost first.
    active: Vec<Region>,
    count: u32,
    pub jumps: Jumps,
    /// How many exceptions might have been raised so far.
    pub raises: u64,
    /// Whether a `try` of the running module would catch such an exception. Outside one, the
    /// exception would end the import, so it is assumed not to happen.
    pub is_in_try: bool,
    /// Whether the current code depends on an undecided test, as opposed to a possible exception.
    pub is_speculative: bool,
    /// The same, but not reset at the start of a module.
    pub is_conditional: bool,
    /// Whether exceptions that only might be raised are ignored.
    pub is_optimistic: bool,
}

/// How many jumps might have been taken past the current code.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Jumps {
    pub returns: u32,
    pub breaks: u32,
    pub continues: u32,
}

/// The state at the start of a construct, to which [`Regions::leave`] returns.
#[derive(Debug, Clone, Copy)]
pub struct Mark {
    depth: usize,
    pub jumps: Jumps,
    pub raises: u64,
    pub is_in_try: bool,
    is_speculative: bool,
    is_conditional: bool,
}

impl Regions {
    pub fn current(&self) -> Region {
        self.active.last().copied().unwrap_or(Region::SURE)
    }

    pub fn is_active(&self, region: Region) -> bool {
        region == Region::SURE || self.active.binary_search(&region).is_ok()
    }

    pub fn mark(&self) -> Mark {
        let &Self { jumps, raises, is_in_try, is_speculative, is_conditional, .. } = self;
        Mark { depth: self.active.len(), jumps, raises, is_in_try, is_speculative, is_conditional }
    }

    /// Starts a region that depends on an undecided test.
    pub fn speculate(&mut self) {
        (self.is_speculative, self.is_conditional) = (true, true);
        self.enter();
    }

    /// Records that an exception might be raised here.
    pub fn may_raise(&mut self) {
        if self.is_optimistic {
            return;
        }
        self.raises += 1;
        if self.is_in_try {
            self.enter();
        }
    }

    /// Ends the regions since `mark`, and starts another if a jump out of them might skip what follows.
    pub fn leave(&mut self, mark: Mark) {
        self.active.truncate(mark.depth);
        (self.is_in_try, self.is_speculative) = (mark.is_in_try, mark.is_speculative);
        self.is_conditional = mark.is_conditional;
        if self.jumps != mark.jumps {
            self.speculate();
        } else if self.is_in_try && self.raises != mark.raises {
            self.enter();
        }
    }

    fn enter(&mut self) {
        self.count += 1;
        self.active.push(Region(self.count));
    }
}
