// An OpenAI-compatible streaming server that keeps time and records what it really sent,
// so that a load generator's figures can be held against the truth. Loopback only.
//
//   metronome PORT TTFT_MS ITL_MS LIFETIME_S
//
// POST /v1/chat/completions  streams max_tokens chunks of one token each
// GET  /truth                a line for each finished request: when it arrived, and when its first and
//                            last token left, in nanoseconds on the wall clock
//
// A request arrives when the kernel received its last byte and a token leaves just before its write,
// so any lag of this server is part of the truth, not of the client's error.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

enum { MAX_FD = 65536, MAX_TRUTHS = 1 << 22, READ_SIZE = 65536, BATCH = 256, SECOND_NS = 1000000000 };

typedef long long Nanoseconds;
typedef struct { Nanoseconds arrived, first, last; } Truth;
typedef struct { Nanoseconds due; int fd, generation; } Timer;
typedef struct {
  char *in;
  size_t have;
  int generation, sent, wanted, prompt_tokens;
  Truth truth;
} Conn;

static Conn conns[MAX_FD];
static Timer heap[4 * MAX_FD];
static Truth truths[MAX_TRUTHS];
static int timers, finished;
static Nanoseconds ttft, itl;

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
  conns[fd] = (Conn){.generation = conns[fd].generation + 1};
  close(fd);
}

static void reply_truth(int fd) {
  fcntl(fd, F_SETFL, 0);  // the reply may be larger than the socket's buffer
  dprintf(fd, "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n");
  for (Truth *t = truths; t < truths + finished; t++) dprintf(fd, "%lld %lld %lld\n", t->arrived, t->first, t->last);
  hang_up(fd);
}

static int frame(char *out, const char *event) {
  return sprintf(out, "%zx\r\ndata: %s\n\n\r\n", strlen(event) + 8, event);
}

#define HEAD                                                                                 \
  "{\"id\":\"cmpl-5f1c0e8d2b7a4c39a6e1d04f7b9c2e83\",\"object\":\"chat.completion.chunk\"," \
  "\"created\":1767225600,\"model\":\"metronome\","
#define TOKEN HEAD "\"choices\":[{\"index\":0,\"delta\":{\"content\":\" the\"},\"logprobs\":null,\"finish_reason\":"

static void send_token(Timer timer) {
  Conn *c = &conns[timer.fd];
  char usage[512], out[2048];
  int last = ++c->sent == c->wanted;
  int size = frame(out, last ? TOKEN "\"length\"}]}" : TOKEN "null}]}");
  if (last) {
    sprintf(usage, HEAD "\"choices\":[],\"usage\":{\"prompt_tokens\":%d,\"completion_tokens\":%d}}", c->prompt_tokens, c->sent);
    size += frame(out + size, usage);
    size += frame(out + size, "[DONE]");
    size += sprintf(out + size, "0\r\n\r\n");
  }
  c->truth.last = now();
  if (write(timer.fd, out, size) != size) return hang_up(timer.fd);  // the client left, or is a socket buffer behind
  if (c->sent == 1) c->truth.first = c->truth.last;
  if (!last) schedule(timer.due + itl, timer.fd);
  else if (finished < MAX_TRUTHS) truths[finished++] = c->truth;
}

static int number_after(const char *text, const char *key) {
  const char *at = strcasestr(text, key);
  return at ? atoi(at + strlen(key) + strspn(at + strlen(key), ": ")) : 0;
}

static void start_stream(int fd, const char *body, Nanoseconds arrived) {
  Conn *c = &conns[fd];
  c->wanted = number_after(body, "\"max_tokens\"") ?: 16;
  c->prompt_tokens = strlen(body) / 4;
  c->sent = 0;
  c->truth.arrived = arrived;
  dprintf(fd, "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n");
  schedule(arrived + ttft, fd);
}

static void receive(int fd) {
  Conn *c = &conns[fd];
  char control[CMSG_SPACE(sizeof(struct timespec))];
  c->in = realloc(c->in, c->have + READ_SIZE + 1);
  struct iovec into = {c->in + c->have, READ_SIZE};
  struct msghdr message = {.msg_iov = &into, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
  ssize_t size = recvmsg(fd, &message, 0);
  if (size <= 0) return hang_up(fd);
  c->in[c->have += size] = 0;

  char *body = strstr(c->in, "\r\n\r\n");
  if (!body || strlen(body += 4) < (size_t)number_after(c->in, "\r\ncontent-length")) return;
  c->have = 0;
  struct cmsghdr *stamp = CMSG_FIRSTHDR(&message);
  if (!strncmp(c->in, "POST /v1/chat/completions", 25))
    start_stream(fd, body, stamp ? nanoseconds(*(struct timespec *)CMSG_DATA(stamp)) : now());
  else if (!strncmp(c->in, "GET /truth", 10)) reply_truth(fd);
  else dprintf(fd, "HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n");
}

static void watch(int poller, int fd) {
  epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN, .data.fd = fd});
}

int main(int argc, char **argv) {
  if (argc != 5) return fprintf(stderr, "usage: metronome PORT TTFT_MS ITL_MS LIFETIME_S\n"), 2;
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
        for (int client; (client = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0;) watch(poller, client);
      else if (fd != clock) receive(fd);
    }
    for (int sent = 0; sent < BATCH && timers && heap[0].due <= now(); sent++) {
      Timer timer = pop_timer();
      if (timer.generation == conns[timer.fd].generation) send_token(timer);
    }
  }
}
