//! Running code as the program is loaded.

/// Has the loader call a function before `main`, or as a shared library is opened. The function
/// must not panic, start threads or rely on other such functions.
macro_rules! before_main {
    ($function:path) => {
        #[used]
        #[allow(unsafe_code)]
        // SAFETY: each of these sections is a list of C functions, which may ignore their arguments.
        #[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array"))]
        #[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
        #[cfg_attr(windows, unsafe(link_section = ".CRT$XCU"))]
        static BEFORE_MAIN: extern "C" fn() = {
            extern "C" fn run() {
                $function()
            }
            run
        };
    };
}

pub(crate) use before_main;
