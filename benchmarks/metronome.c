// A stand-in for an inference server that keeps time and records what it really sent,
// so that a load generator's figures can be held against the truth. Loopback only.
//
//   metronome [-u] [-e SHARE] PORT TTFT_MS ITL_MS LIFETIME_S TRUTH_FILE [KEY_AND_CERTIFICATE_PEM]
//
// It answers /v1/chat/completions and /v1/completions with max_tokens tokens, a chunk each if streamed.
// It answers /v1/responses and /v1/messages only with a stream, which has the events that vLLM sends.
// GET /metrics gives the file named page in its working folder, if there is one.
// TRUTH_FILE gets a Truth for each finished request, in nanoseconds on the wall clock, and is zero after the last.
// The file named tokens in its working folder gets a Token for each streamed token in the same way.
// With -u the gaps between tokens are uneven, with the same mean. With -e that share of the replies ends early.
//
// A request arrives when the kernel received its last byte and a token leaves just before its write,
// so any lag of this server is part of the truth, not of the client's error. TLS runs in memory to keep that so.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

enum { MAX_FD = 65536, MAX_TRUTHS = 1 << 22, MAX_TOKENS = 8192, MAX_LOGGED = 1 << 23 };
enum { IO_SIZE = 65536, OUTPUT_SIZE = 3 * IO_SIZE, BATCH = 256, SECOND_NS = 1000000000 };

typedef enum { CHAT, COMPLETIONS, RESPONSES, MESSAGES, APIS } Api;
static const char *const ROUTES[APIS] = {"POST /v1/chat/completions", "POST /v1/completions", "POST /v1/responses",
                                         "POST /v1/messages"};

typedef long long Nanoseconds;
typedef struct { Nanoseconds arrived, first, last; long long tokens; } Truth;
typedef struct { Nanoseconds left, gap; } Token;  // a reply's first token has a gap of 0
typedef struct { Nanoseconds due; int fd, generation; } Timer;
typedef struct {
  char *in;
  size_t have;
  int generation, sent, wanted, prompt_tokens;
  Api api;
  bool streamed, json;
  SSL *tls;
  Truth truth;
} Conn;

static Conn conns[MAX_FD];
static Timer heap[4 * MAX_FD];
static Truth *truths;
static Token *tokens;
static SSL_CTX *tls_context;
static int timers, finished, logged;
static Nanoseconds ttft, itl;
static bool uneven;
static double early_share;

static Nanoseconds nanoseconds(struct timespec t) { return (Nanoseconds)t.tv_sec * SECOND_NS + t.tv_nsec; }

static Nanoseconds now(void) {  // CLOCK_REALTIME: the clock of the kernel's receive timestamps
  struct timespec t;
  clock_gettime(CLOCK_REALTIME, &t);
  return nanoseconds(t);
}

static void schedule(Nanoseconds due, int fd) {
  int i = timers++;
  for (; i && heap[(i - 1) / 2].due > due; i = (i - 1) / 2) heap[i] = heap[(i - 1) / 2];
  heap[i] = (Timer){due, fd, conns[fd].generation};
}

static Timer pop_timer(void) {
  Timer top = heap[0], last = heap[--timers];
  int i = 0;
  for (int child; (child = 2 * i + 1) < timers; i = child) {
    if (child + 1 < timers && heap[child + 1].due < heap[child].due) child++;
    if (heap[child].due >= last.due) break;
    heap[i] = heap[child];
  }
  heap[i] = last;
  return top;
}

static void hang_up(int fd) {
  free(conns[fd].in);
  SSL_free(conns[fd].tls);
  conns[fd] = (Conn){.generation = conns[fd].generation + 1};
  close(fd);
}

// Returns when the write began, or 0 if the client has left or its socket buffer is full.
static Nanoseconds transmit(int fd, const char *data, int size) {
  static char encrypted[OUTPUT_SIZE];
  SSL *tls = conns[fd].tls;
  if (tls) {
    if (size) SSL_write(tls, data, size);
    size = BIO_read(SSL_get_wbio(tls), encrypted, sizeof encrypted);
    data = encrypted;
  }
  Nanoseconds began = now();
  return size <= 0 || write(fd, data, size) == size ? began : (hang_up(fd), 0);
}

static int frame(char *out, const char *event) {
  return sprintf(out, "%zx\r\ndata: %s\n\n\r\n", strlen(event) + 8, event);
}

// Writes an event that has a name. `fields` is the format of the fields after its type.
__attribute__((format(printf, 3, 4))) static int named_frame(char *out, const char *name, const char *fields, ...) {
  static char event[IO_SIZE];
  int size = sprintf(event, "event: %s\ndata: {\"type\":\"%s\"", name, name);
  va_list values;
  va_start(values, fields);
  size += vsprintf(event + size, fields, values);
  va_end(values);
  return sprintf(out, "%x\r\n%s}\n\n\r\n", size + 3, event);
}

#define HEAD(object)                                                                \
  "{\"id\":\"cmpl-5f1c0e8d2b7a4c39a6e1d04f7b9c2e83\",\"object\":\"" object "\"," \
  "\"created\":1767225600,\"model\":\"metronome\","
#define CHUNK HEAD("chat.completion.chunk")
#define TEXT HEAD("text_completion")
#define CHOICE(output) "\"choices\":[{\"index\":0," output ",\"logprobs\":null,\"finish_reason\":%s}]"
#define MESSAGE "\"message\":{\"role\":\"assistant\",\"content\":\"%s\"}"
#define USAGE "\"usage\":{\"prompt_tokens\":%d,\"completion_tokens\":%d,\"total_tokens\":%d}}"
#define COUNTS(c) c->prompt_tokens, c->wanted, c->prompt_tokens + c->wanted
#define OK "HTTP/1.1 200 OK\r\ncontent-type: "
#define LAST_CHUNK "0\r\n\r\n"

#define RESPONSE(status) \
  ",\"response\":{\"id\":\"resp_5f1c0e8d2b7a4c39\",\"object\":\"response\",\"model\":\"metronome\",\"status\":\"" status "\""
#define PLACE ",\"content_index\":0,\"item_id\":\"5f1c0e8d2b7a4c39\",\"output_index\":0,\"sequence_number\":100"
#define PART "{\"annotations\":[],\"text\":\"%s\",\"type\":\"output_text\",\"logprobs\":[]}"
#define ITEM(parts) "{\"id\":\"5f1c0e8d2b7a4c39\",\"content\":[" parts "],\"role\":\"assistant\",\"type\":\"message\"}"
#define TOKENS "\"usage\":{\"input_tokens\":%d,\"output_tokens\":%d}"

static const char *token_text(const Conn *c, int position) {
  if (c->json && position == 1) return "{\\\"answer\\\":\\\"";
  return c->json && position == c->wanted ? "\\\"}" : " the";
}

static const char *whole_text(const Conn *c) {
  static char text[4 * MAX_TOKENS + 32];
  char *end = text;
  for (int position = 1; position <= c->wanted; position++) end = stpcpy(end, token_text(c, position));
  return text;
}

// Writes the events that a stream has before any token is generated.
static int opening_events(char *out, const Conn *c) {
  char *end = out;
  if (c->api == RESPONSES) {
    end += named_frame(end, "response.created", RESPONSE("in_progress") ",\"output\":[]}");
    end += named_frame(end, "response.in_progress", RESPONSE("in_progress") ",\"output\":[]}");
  } else if (c->api == MESSAGES) {
    end += named_frame(end, "message_start", ",\"message\":{\"content\":[]," TOKENS "}", c->prompt_tokens, 0);
  }
  return end - out;
}

static int responses_token(char *out, const Conn *c, int position) {
  char *end = out;
  if (position == 1) {
    end += named_frame(end, "response.output_item.added", ",\"output_index\":0,\"item\":" ITEM(""));
    end += named_frame(end, "response.content_part.added", PLACE ",\"part\":" PART, "");
  }
  end += named_frame(end, "response.output_text.delta", PLACE ",\"delta\":\"%s\",\"logprobs\":[]", token_text(c, position));
  if (position < c->wanted) return end - out;
  const char *text = whole_text(c);
  end += named_frame(end, "response.output_text.done", PLACE ",\"text\":\"%s\"", text);
  end += named_frame(end, "response.content_part.done", PLACE ",\"part\":" PART, text);
  end += named_frame(end, "response.output_item.done", ",\"output_index\":0,\"item\":" ITEM(PART), text);
  end += named_frame(end, "response.completed", RESPONSE("incomplete") ",\"output\":[" ITEM(PART) "]," TOKENS "}", text,
                     c->prompt_tokens, c->wanted);
  return stpcpy(end, LAST_CHUNK) - out;
}

static int messages_token(char *out, const Conn *c, int position) {
  char *end = out;
  if (position == 1)
    end += named_frame(end, "content_block_start", ",\"index\":0,\"content_block\":{\"type\":\"text\",\"text\":\"\"}");
  end += named_frame(end, "content_block_delta", ",\"index\":0,\"delta\":{\"type\":\"text_delta\",\"text\":\"%s\"}",
                     token_text(c, position));
  if (position < c->wanted) return end - out;
  end += named_frame(end, "content_block_stop", ",\"index\":0");
  end += named_frame(end, "message_delta", ",\"delta\":{\"stop_reason\":\"max_tokens\"}," TOKENS, c->prompt_tokens, c->wanted);
  end += named_frame(end, "message_stop", "%s", "");
  return stpcpy(end, LAST_CHUNK) - out;
}

static int token_chunk(char *out, const Conn *c, int position) {
  if (c->api == RESPONSES) return responses_token(out, c, position);
  if (c->api == MESSAGES) return messages_token(out, c, position);
  char event[512];
  bool last = position == c->wanted, chat = c->api == CHAT;
  sprintf(event, chat ? CHUNK CHOICE("\"delta\":{\"content\":\"%s\"}") "}" : TEXT CHOICE("\"text\":\"%s\"") "}",
          token_text(c, position), last ? "\"length\"" : "null");
  int size = frame(out, event);
  if (!last) return size;
  sprintf(event, chat ? CHUNK "\"choices\":[]," USAGE : TEXT "\"choices\":[]," USAGE, COUNTS(c));
  size += frame(out + size, event);
  size += frame(out + size, "[DONE]");
  return size + sprintf(out + size, LAST_CHUNK);
}

static int whole_reply(char *out, const Conn *c) {
  static char body[IO_SIZE];
  int size = sprintf(body, c->api == CHAT ? HEAD("chat.completion") CHOICE(MESSAGE) "," USAGE : TEXT CHOICE("\"text\":\"%s\"") "," USAGE,
                     whole_text(c), "\"length\"", COUNTS(c));
  return sprintf(out, OK "application/json\r\ncontent-length: %d\r\n\r\n%s", size, body);
}

static int next_output(char *out, const Conn *c) {
  static char middle[APIS][512];  // formatted once, as the server's core is the limit at 2,048 streams
  if (!c->streamed) return whole_reply(out, c);
  if (c->sent == 1 || c->sent == c->wanted) return token_chunk(out, c, c->sent);
  if (!*middle[c->api]) token_chunk(middle[c->api], c, c->sent);
  return stpcpy(out, middle[c->api]) - out;
}

// Most uneven gaps are 0.5 to 1.3 times the mean. The rest are 2 to 6 times it, like those that a prefill interrupts.
static Nanoseconds next_gap(void) {
  if (!uneven) return itl;
  return itl * (drand48() < 0.032 ? 2 + 4 * drand48() : 0.5 + 0.8 * drand48());
}

static void send_due(Timer timer) {
  static char out[OUTPUT_SIZE];
  Conn *c = &conns[timer.fd];
  c->sent = c->streamed ? c->sent + 1 : c->wanted;
  Nanoseconds left = transmit(timer.fd, out, next_output(out, c));
  if (!left) return;
  if (c->streamed && logged < MAX_LOGGED) tokens[logged++] = (Token){left, c->truth.last ? left - c->truth.last : 0};
  c->truth.first = c->truth.first ?: left;
  c->truth.last = left;
  if (c->sent < c->wanted) schedule(timer.due + next_gap(), timer.fd);
  else if (finished < MAX_TRUTHS) truths[finished++] = c->truth;
}

// A prompt cannot be taken for a key, as its quotes are escaped.
static const char *value_of(const char *body, const char *key) {
  const char *at = strstr(body, key);
  return at ? at + strlen(key) + strspn(at + strlen(key), ": ") : "";
}

static void start_reply(int fd, const char *body, Api api, Nanoseconds arrived) {
  Conn *c = &conns[fd];
  int wanted = atoi(value_of(body, "\"max_tokens\"")) ?: atoi(value_of(body, "\"max_completion_tokens\""))
               ?: atoi(value_of(body, "\"max_output_tokens\"")) ?: 16;
  c->wanted = wanted > 0 && wanted < MAX_TOKENS ? wanted : MAX_TOKENS;
  if (drand48() < early_share) c->wanted = 1 + drand48() * (c->wanted - 1);
  c->prompt_tokens = strlen(body) / 4;
  c->sent = 0;
  c->api = api;
  c->streamed = api >= RESPONSES || *value_of(body, "\"stream\"") == 't';
  c->json = *value_of(body, "\"response_format\"") == '{';
  c->truth = (Truth){.arrived = arrived, .tokens = c->wanted};
  if (!c->streamed) return schedule(arrived + ttft + (c->wanted - 1) * itl, fd);
  char head[1024];
  int size = sprintf(head, OK "text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n");
  if (transmit(fd, head, size + opening_events(head + size, c))) schedule(arrived + ttft, fd);
}

static void append(Conn *c, const char *data, int size) {
  c->in = realloc(c->in, c->have + size + 1);
  memcpy(c->in + c->have, data, size);
  c->in[c->have += size] = 0;
}

static bool send_page(int fd) {
  static char page[IO_SIZE - 256], reply[IO_SIZE];
  int file = open("page", O_RDONLY);
  if (file < 0) return false;
  int size = read(file, page, sizeof page);
  close(file);
  transmit(fd, reply, sprintf(reply, "HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%.*s", size, size, page));
  return true;
}

static void receive(int fd) {
  static const char not_found[] = "HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n";
  static char data[IO_SIZE];
  Conn *c = &conns[fd];
  char control[CMSG_SPACE(sizeof(struct timespec))];
  struct iovec into = {data, sizeof data};
  struct msghdr message = {.msg_iov = &into, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
  int size = recvmsg(fd, &message, 0);
  if (size <= 0) return hang_up(fd);
  if (c->tls) {
    BIO_write(SSL_get_rbio(c->tls), data, size);
    while ((size = SSL_read(c->tls, data, sizeof data)) > 0) append(c, data, size);
    if (!transmit(fd, NULL, 0)) return;  // what the handshake has to say
  } else {
    append(c, data, size);
  }

  char *body = c->have ? strstr(c->in, "\r\n\r\n") : NULL;
  if (!body) return;
  char *length = strcasestr(c->in, "\r\ncontent-length:");
  if (length && c->in + c->have - (body + 4) < atoi(strchr(length, ':') + 1)) return;
  c->have = 0;
  struct cmsghdr *stamp = CMSG_FIRSTHDR(&message);
  Api api = CHAT;
  while (api < APIS && strncmp(c->in, ROUTES[api], strlen(ROUTES[api]))) api++;
  if (api < APIS)
    start_reply(fd, body + 4, api, stamp ? nanoseconds(*(struct timespec *)CMSG_DATA(stamp)) : now());
  else if (strncmp(c->in, "GET /metrics", 12) || !send_page(fd)) transmit(fd, not_found, sizeof not_found - 1);
}

static void watch(int poller, int fd) {
  epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN, .data.fd = fd});
}

static void welcome(int poller, int fd) {
  watch(poller, fd);
  if (!tls_context) return;
  SSL *tls = conns[fd].tls = SSL_new(tls_context);
  SSL_set_bio(tls, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  SSL_set_accept_state(tls);
}

static void *map_file(const char *path, size_t size) {
  int fd = open(path, O_RDWR | O_CREAT | O_TRUNC, 0644);
  void *records = fd < 0 || ftruncate(fd, size) ? MAP_FAILED : mmap(NULL, size, PROT_WRITE, MAP_SHARED, fd, 0);
  if (records == MAP_FAILED) perror(path), exit(1);
  return records;
}

static bool load_certificate(const char *pem) {
  tls_context = SSL_CTX_new(TLS_server_method());
  return SSL_CTX_use_certificate_chain_file(tls_context, pem) == 1 &&
         SSL_CTX_use_PrivateKey_file(tls_context, pem, SSL_FILETYPE_PEM) == 1;
}

int main(int argc, char **argv) {
  bool misused = false;
  for (int option; (option = getopt(argc, argv, "ue:")) != -1;) {
    if (option == 'u') uneven = true;
    else if (option == 'e') early_share = atof(optarg);
    else misused = true;
  }
  argc -= optind - 1, argv += optind - 1;
  if (misused || (argc != 6 && argc != 7))
    return fputs("usage: metronome [-u] [-e SHARE] PORT TTFT_MS ITL_MS LIFETIME_S TRUTH_FILE [KEY_AND_CERTIFICATE_PEM]\n", stderr), 2;
  truths = map_file(argv[5], MAX_TRUTHS * sizeof(Truth));
  tokens = map_file("tokens", MAX_LOGGED * sizeof(Token));
  if (argc == 7 && !load_certificate(argv[6])) return fprintf(stderr, "metronome: cannot load %s\n", argv[6]), 1;
  ttft = atof(argv[2]) * 1e6;
  itl = atof(argv[3]) * 1e6;
  alarm(atoi(argv[4]));
  signal(SIGPIPE, SIG_IGN);
  struct rlimit files;
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max < MAX_FD ? files.rlim_max : MAX_FD;
  setrlimit(RLIMIT_NOFILE, &files);

  int on = 1, listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
  setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  setsockopt(listener, SOL_SOCKET, SO_TIMESTAMPNS, &on, sizeof on);
  setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  struct sockaddr_in address = {AF_INET, htons(atoi(argv[1])), {htonl(INADDR_LOOPBACK)}, {0}};
  if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, MAX_FD))
    return perror("metronome"), 1;

  int poller = epoll_create1(0), clock = timerfd_create(CLOCK_REALTIME, TFD_NONBLOCK);
  watch(poller, listener);
  watch(poller, clock);
  for (struct epoll_event events[BATCH];;) {
    Nanoseconds due = timers ? heap[0].due : 0;
    timerfd_settime(clock, TFD_TIMER_ABSTIME, &(struct itimerspec){.it_value = {due / SECOND_NS, due % SECOND_NS}}, NULL);
    int ready = epoll_wait(poller, events, BATCH, -1);
    for (int i = 0; i < ready; i++) {
      int fd = events[i].data.fd;
      if (fd == listener)
        for (int client; (client = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0;) welcome(poller, client);
      else if (fd != clock) receive(fd);
    }
    for (int sent = 0; sent < BATCH && timers && heap[0].due <= now(); sent++) {
      Timer timer = pop_timer();
      if (timer.generation == conns[timer.fd].generation) send_due(timer);
    }
  }
}
