//! The macro that registers checks.

/// Declares a module for each listed file, and a function that runs the `check` of each, in order.
///
/// Findings of the same severity and layer are reported in the order of the list.
macro_rules! checks {
    ($(#[$doc:meta])* $vis:vis fn $name:ident $parameters:tt { $($file:ident,)* }) => {
        $(pub mod $file;)*

        $(#[$doc])*
        $vis fn $name $parameters -> $crate::checks::Findings {
            let mut findings = $crate::checks::Findings::default();
            $(findings.add(checks!(@call $file $parameters));)*
            findings
        }
    };
    (@call $file:ident ($($argument:ident: $type:ty),* $(,)?)) => {
        $file::check($($argument),*)
    };
}
