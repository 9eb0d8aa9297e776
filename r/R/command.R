# The `unfunnel serve` process. One serves a whole session, so Python starts only once.

PROTOCOL <- 2L
# Waiting on the process returns to R this often, in milliseconds.
POLL_INTERVAL <- 200L

# By process id, since a forked R must not share its parent's.
servers <- new.env()

refuse <- function(...) {
  stop(errorCondition(paste0(...), class = "unfunnel_error"))
}

command_path <- function() {
  command <- getOption("unfunnel.command", "unfunnel")
  path <- unname(Sys.which(path.expand(command)))
  if (!nzchar(path)) {
    refuse(
      "Cannot find the command `", command, "`. Install it with Python 3.11 or later, by `pip install .` ",
      "in a clone of unfunnel. Then put it on the PATH, or give its path: ",
      "options(unfunnel.command = \"~/unfunnel/.venv/bin/unfunnel\")."
    )
  }
  path
}

# The running `process`, and what is known of it. This returns at once, while a new one is still importing.
server <- function() {
  path <- command_path()
  key <- as.character(Sys.getpid())
  known <- servers[[key]]
  if (is.null(known) || known$path != path || !known$process$is_alive()) {
    stop_server()
    process <- processx::process$new(
      path, "serve",
      stdin = "|", stdout = "|", stderr = "|", encoding = "UTF-8", env = c("current", PYTHONUTF8 = "1")
    )
    servers[[key]] <- list2env(list(path = path, process = process))
  }
  invisible(servers[[key]])
}

stop_server <- function() {
  key <- as.character(Sys.getpid())
  if (!is.null(servers[[key]])) {
    servers[[key]]$process$kill()
    rm(list = key, envir = servers)
  }
}

.onUnload <- function(libpath) {
  stop_server()
}

# Have a method of the command's `Session` called. What the process says meanwhile is passed on, unless `quiet`.
ask <- function(task, ..., quiet = FALSE) {
  folder <- tempfile("unfunnel")
  dir.create(folder)
  on.exit(unlink(folder, recursive = TRUE))
  request <- list(protocol = PROTOCOL, task = task, folder = folder, arguments = without_arrays(list(...), folder))
  # 17 digits give back every double exactly.
  line <- jsonlite::toJSON(request, auto_unbox = TRUE, digits = I(17), na = "string", null = "null")
  reply <- jsonlite::parse_json(exchange(line, quiet), TRUE, simplifyDataFrame = FALSE, simplifyMatrix = FALSE)
  for (text in reply$warnings) warning(text, call. = FALSE)
  if (!is.null(reply[["error"]])) refuse(reply[["error"]])
  reply$warnings <- NULL
  reply <- with_arrays(reply, folder)
  if (file.exists(learned <- file.path(folder, "learned"))) reply$learned <- bytes_of(learned)
  reply
}

exchange <- function(line, quiet) {
  process <- server()$process
  reply <- said <- character()
  # After Ctrl-C the run would go on unseen, and its reply be taken for the next one's.
  on.exit(if (!length(reply)) stop_server())
  unsent <- charToRaw(paste0(enc2utf8(line), "\n"))
  repeat {
    alive <- process$is_alive()
    if (length(unsent)) {
      # A process that has died cannot be written to. Its last words, below, say why.
      unsent <- tryCatch(process$write_input(unsent), error = function(error) NULL)
    }
    process$poll_io(if (length(unsent)) 1L else POLL_INTERVAL)
    reply <- process$read_output_lines(1)
    lines <- if (alive) process$read_error_lines() else process$read_all_error_lines()
    if (!quiet) for (each in lines) message(each)
    said <- utils::tail(c(said, lines), 8) # R cuts a long error short, and its last line matters most
    if (length(reply)) {
      return(reply)
    }
    if (!alive) {
      refuse("unfunnel ended with status ", process$get_exit_status(), ".\n", paste(said, collapse = "\n"))
    }
  }
}

# Numeric arrays go to one file of doubles, and raw vectors each to a file whose path takes their place.
without_arrays <- function(value, folder) {
  numbers <- file(file.path(folder, "request"), "wb")
  on.exit(close(numbers))
  count <- 0
  placed <- function(value) {
    if (is.list(value)) {
      return(lapply(value, placed))
    }
    if (is.raw(value)) {
      writeBin(value, path <- tempfile(tmpdir = folder))
      return(path)
    }
    if (!is.numeric(value) || !is.array(value)) {
      return(value)
    }
    writeBin(as.double(value), numbers, endian = "little")
    count <<- count + length(value)
    list(.offset = count - length(value), .dim = I(dim(value)))
  }
  placed(value)
}

with_arrays <- function(reply, folder) {
  numbers <- file(file.path(folder, "reply"), "rb")
  on.exit(close(numbers))
  # One large allocation makes R grow its heap once. For many small ones it would collect garbage again and again.
  raw(file.size(file.path(folder, "reply")))
  doubles <- function(count) readBin(numbers, "double", count, endian = "little")
  # They lie in the file in the order of the reply. A chain comes as a list of columns, which is how rstan holds it.
  read <- function(value, as_columns) {
    if (!is.list(value)) {
      return(value)
    }
    if (is.null(value[[".dim"]])) {
      return(lapply(value, read, as_columns))
    }
    if (as_columns) {
      return(lapply(rep(value$.dim[1], value$.dim[2]), doubles))
    }
    values <- doubles(prod(value$.dim))
    if (length(value$.dim) > 1) dim(values) <- value$.dim
    values
  }
  Map(read, reply, names(reply) == "chains")
}

bytes_of <- function(path) {
  readBin(path, "raw", file.size(path))
}

# From R's generator, so that `set.seed` repeats what follows.
random_seeds <- function(count = 1) {
  sample.int(.Machine$integer.max, count)
}
