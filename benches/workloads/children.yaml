# The swarm as one tree. The binary has no Rust tasks, so each step calls `echo`.
entry: parent
agents:
  parent:
    initial: joining
    states:
      joining:
        invoke: {src: count, forEach: "{{ range(input) | list }}", concurrency: 1000, onDone: done}
      done: {type: final, output: "{{ event.output }}"}
  count:
    context: {counter: 0}
    initial: working
    states:
      working:
        invoke:
          src: echo
          input: "{{ context.counter + 1 }}"
          onDone:
            - {guard: "{{ event.output >= 10 }}", target: done}
            - {target: working, reenter: true, assign: {counter: "{{ event.output }}"}}
      done: {type: final, output: "{{ event.output }}"}
