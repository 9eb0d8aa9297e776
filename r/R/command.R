# The `unfunnel serve` process. One serves a whole session, so Python starts only once.

PROTOCOL <- 1L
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

# The running process. It returns at once, while a new one is still importing.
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
    servers[[key]] <- list(path = path, process = process)
  }
  servers[[key]]$process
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

# Send one request and wait for its reply. What the process says meanwhile is passed on, unless `quiet`.
ask <- function(request, quiet) {
  process <- server()
  reply <- character()
  # After Ctrl-C the run would go on unseen, and its reply be taken for the next one's.
  on.exit(if (!length(reply)) stop_server())
  unsent <- charToRaw(paste0(enc2utf8(as_json(c(list(protocol = PROTOCOL), request))), "\n"))
  said <- character()
  repeat {
    alive <- process$is_alive()
    if (length(unsent)) {
      # A process that has died cannot be written to. Its last words, below, say why.
      unsent <- tryCatch(process$write_input(unsent), error = function(error) NULL)
    }
    process$poll_io(POLL_INTERVAL)
    reply <- process$read_output_lines(1)
    lines <- if (alive) process$read_error_lines() else process$read_all_error_lines()
    if (!quiet) for (line in lines) message(line)
    said <- utils::tail(c(said, lines), 20)
    if (length(reply)) break
    if (!alive) {
      refuse("unfunnel ended with status ", process$get_exit_status(), ".\n", paste(said, collapse = "\n"))
    }
  }
  answer <- jsonlite::fromJSON(reply, simplifyDataFrame = FALSE)
  for (text in answer$warnings) warning(text, call. = FALSE)
  if (!is.null(answer$error)) refuse(answer$error)
  answer
}

# 17 digits give back every double exactly.
as_json <- function(value) {
  jsonlite::toJSON(value, auto_unbox = TRUE, digits = I(17), na = "string", null = "null")
}
