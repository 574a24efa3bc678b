# The agents whose runs the frozen stores hold. Each task gives its input back.
actors:
  work: {}
  narrow: {concurrency: {limit: 1}}
  rare: {rate: {requests: 1/10s}}
tools:
  pay: {command: [sleep, "600"], atMostOnce: true}
  confirm: {command: [cat], approval: true}
  memory: {bind: {space: "{{ run.labels.customer }}"}}
  near: {worker: near}
  far: {worker: far}
schedules:
  daily: {every: 1d, agent: note}
limits: {runs: 100}
entry: note
agents:
  note:
    context: {notes: []}
    reducers: {notes: append}
    initial: open
    states:
      open:
        on: {NOTE: {patch: {notes: "{{ event.value }}"}}, GO: done}
        after: {36500d: expired}
      done: {type: final, output: "{{ context.notes }}"}
      expired: {type: final, error: {code: expired}}
  call:
    initial: working
    states:
      working: {invoke: {src: work, input: "{{ input }}", onDone: asking}}
      asking: {always: {guard: "{{ input != 'asks' }}", target: done}, on: {GO: done}}
      done: {type: final, output: "{{ input }}"}
  family:
    initial: working
    states:
      working: {invoke: {src: call, forEach: [ends, asks, held child], onDone: done}}
      done: {type: final, output: "{{ event.output }}"}
  alarm:
    initial: sleeping
    states:
      sleeping: {after: {10s: done}}
      done: {type: final, output: rang}
  barrier:
    context: {ran: []}
    reducers: {ran: append}
    start: [slow, quick]
    nodes:
      slow: {invoke: {src: work, input: held node}, patch: {ran: slow}, on: {ok: join}}
      quick: {invoke: {src: work, input: quick node}, patch: {ran: quick}, on: {ok: join}}
      join: {join: true, patch: {ran: join}, on: {ok: end}}
      end: {type: final, output: "{{ context.ran }}"}
  long:
    context: {text: "{{ input }}", last: null}
    initial: open
    states:
      open: {on: {NOTE: {assign: {last: "{{ event.value }}"}}, GO: done}}
      done: {type: final, output: "{{ context }}"}
  once:
    initial: paying
    states:
      paying: {invoke: {src: pay, onDone: done, onError: done}}
      done: {type: final, output: "{{ event.error.code }}"}
  picture:
    requests:
      look: {model: eyes, messages: "{{ input }}", tools: [confirm], output: {type: string}}
    initial: looking
    states:
      looking: {invoke: {src: look, input: "{{ input }}", onDone: done}}
      done: {type: final, output: "{{ event.output }}"}

  # These have what format 2 added.
  chat:
    requests:
      answer: {model: voice, history: messages, tools: [confirm], compact: {above: 1000, keep: 2, model: brief}}
    context: {messages: []}
    reducers: {messages: append}
    initial: listening
    states:
      listening:
        on:
          MESSAGE: {target: answering, patch: {messages: {role: user, content: "{{ event.content }}"}}}
          GO: done
      answering: {invoke: {src: answer, onDone: listening}}
      done: {type: final, output: ["{{ context.messages[0].notice }}", "{{ context.messages[-1].content }}"]}
  remembering:
    initial: writing
    states:
      writing: {invoke: {src: memory.put, input: {key: drink, value: tea}, onDone: asking}}
      asking: {on: {GO: reading}}
      reading: {invoke: {src: memory.get, input: {key: drink}, onDone: done}}
      done: {type: final, output: "{{ event.output }}"}
  retrying:
    initial: working
    states:
      working: {invoke: {src: work, input: fails once, retry: {attempts: 2, backoff: 10s}, onDone: done}}
      done: {type: final, output: "{{ event.output }}"}
  slotted:
    initial: working
    states:
      working: {invoke: {src: narrow, input: "{{ input }}", onDone: done}}
      done: {type: final, output: "{{ event.output }}"}
  rated:
    initial: working
    states:
      working: {invoke: {src: rare, input: "{{ input }}", onDone: done}}
      done: {type: final, output: "{{ event.output }}"}
  single:
    concurrency: 1
    initial: asking
    states:
      asking: {on: {GO: done}}
      done: {type: final, output: "{{ input }}"}
  trip:
    initial: booking
    states:
      booking:
        invoke:
          src: call
          forEach: "{{ input }}"
          concurrency: 1
          input: booking
          undo: {src: work, input: "{{ item }}"}
          onDone: booked
      booked: {on: {CONFIRM: done}}
      done: {type: final}
  taken:
    initial: working
    states:
      working: {invoke: {src: near, input: taken, onDone: done}}
      done: {type: final, output: "{{ event.output }}"}
  parked:
    initial: working
    states:
      working: {invoke: {src: far, input: parked, onDone: done}}
      done: {type: final, output: "{{ event.output }}"}
