fn main() -> std::process::ExitCode {
    stackcheck::run(std::env::args_os())
}
