openapi: 3.1.0
info:
  title: autoscaler
  version: "1"
  description: Takes alarms from monitoring systems, and shows what became of the clusters.
security: [{bearer: []}, {basic: []}]

paths:
  /v1/alarms:
    post:
      operationId: sendAlarm
      summary: Queue an alarm that its own fields, its labels or the fleet's rules route.
      parameters: [&request_id {$ref: "#/components/parameters/RequestId"}]
      requestBody:
        required: true
        content: &alarm {application/json: {schema: {$ref: "#/components/schemas/Body"}}}
      responses: &queued
        "202": {$ref: "#/components/responses/Queued"}
        "400": {$ref: "#/components/responses/Unreadable"}
        "401": &unauthorized {$ref: "#/components/responses/Unauthorized"}
        "408": {$ref: "#/components/responses/TooSlow"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "417": {$ref: "#/components/responses/BadExpect"}
        "503": &unavailable {$ref: "#/components/responses/Unavailable"}
  /v1/clusters/{cluster}/scale-out:
    post:
      operationId: scaleOut
      summary: Queue a scale-out of this cluster, if the body is firing or absent.
      <<: &addressed
        security: [{bearer: []}, {basic: []}, {signature: []}]
        parameters:
          - &cluster {$ref: "#/components/parameters/Cluster"}
          - {$ref: "#/components/parameters/Count"}
          - *request_id
        requestBody: {content: *alarm}
        responses:
          <<: *queued
          "404": &unknown {$ref: "#/components/responses/Unknown"}
  /v1/clusters/{cluster}/scale-in:
    post:
      operationId: scaleIn
      summary: Queue a scale-in of this cluster, if the body is firing or absent.
      <<: *addressed
  /v1/clusters:
    get:
      operationId: listClusters
      summary: What `autoscaler status --json` prints.
      responses:
        "200":
          description: The clusters, by name.
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Cluster"}}
        "401": *unauthorized
        "503": *unavailable
  /v1/clusters/{cluster}/history:
    get:
      operationId: listActions
      summary: What `autoscaler history CLUSTER --json` prints.
      parameters: [*cluster]
      responses:
        "200":
          description: The actions, newest first.
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Action"}}
        "401": *unauthorized
        "404": *unknown
        "503": *unavailable
  /v1/clusters/{cluster}/nodes:
    get:
      operationId: listNodes
      summary: What `autoscaler nodes CLUSTER --json` prints.
      parameters: [*cluster]
      responses:
        "200":
          description: The nodes, oldest first.
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Node"}}
        "401": *unauthorized
        "404": *unknown
        "503": *unavailable
  /v1/clusters/{cluster}/timeline:
    get:
      operationId: showTimeline
      summary: For the status page, and may change with it. Sizes over time and the last actions.
      parameters: [*cluster]
      responses:
        <<: &for_the_page
          "200": {description: An object., content: {application/json: {schema: {type: object}}}}
          "401": *unauthorized
          "503": *unavailable
        "404": *unknown
  /v1/overview:
    get:
      operationId: showOverview
      summary: For the status page, and may change with it. The services and every cluster.
      responses:
        <<: *for_the_page
        "200":
          description: The deployment in brief.
          content: {application/json: {schema: {$ref: "#/components/schemas/Overview"}}}
  /v1/overview/hosts:
    get:
      operationId: showHosts
      summary: For the status page, and may change with it. How full the hosts are.
      responses: *for_the_page
  /:
    get:
      operationId: showPage
      summary: The status page.
      responses:
        "200": {description: The page., content: {text/html: {schema: {type: string}}}}
        "401": *unauthorized
  /metrics:
    get:
      operationId: scrape
      summary: Metrics of the whole deployment. `autoscaler_up` says whether a server is away.
      responses:
        "200": {description: For Prometheus., content: {text/plain: {schema: {type: string}}}}
        "401": *unauthorized
  /healthz:
    get:
      operationId: checkHealth
      summary: Whether this process answers. It asks neither the broker nor Redis.
      security: []
      responses:
        "200":
          description: It does.
          content:
            application/json:
              schema: {type: object, required: [status], properties: {status: {const: ok}}}
  /openapi.json:
    get:
      operationId: describe
      summary: This description.
      security: []
      responses:
        "200": {description: OpenAPI 3.1., content: {application/json: {schema: {type: object}}}}

components:
  securitySchemes:
    bearer: {type: http, scheme: bearer, description: "`[api] token`."}
    basic: {type: http, scheme: basic, description: "Any user, with the token as the password."}
    signature:
      {type: apiKey, in: query, name: signature, description: From `autoscaler webhook-url`.}
  parameters:
    Cluster:
      name: cluster
      in: path
      required: true
      schema: {type: string, pattern: "^[A-Za-z0-9._-]{1,63}$"}
    Count:
      name: count
      in: query
      description: How many nodes, unless the body says.
      schema: {type: integer, minimum: 1}
    RequestId:
      name: X-Openstack-Request-Id
      in: header
      description: The id by which Aodh's retries are recognised.
      schema: {type: string}
  responses:
    Queued:
      description: The broker has stored it. `autoscaler alarms` shows its fate.
      content:
        application/json:
          schema: {type: object, required: [status], properties: {status: {const: queued}}}
    Unreadable:
      description: The body is no alarm.
      content: &error {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    Unauthorized: {description: No credential that opens this address., content: *error}
    Unknown: {description: No such cluster., content: *error}
    TooSlow: {description: The body took over 10 seconds., content: *error}
    TooLarge: {description: The body is over 1 MiB., content: *error}
    BadExpect: {description: "`Expect` is something other than `100-continue`.", content: *error}
    Unavailable: {description: The broker or Redis did not answer. Try again., content: *error}
  schemas:
    Error: {type: object, required: [error], properties: {error: &text {type: string}}}
    Body:
      anyOf:
        - $ref: "#/components/schemas/Message"
        - $ref: "#/components/schemas/Alerts"
        - $ref: "#/components/schemas/Aodh"
        - $ref: "#/components/schemas/Notification"
        - $ref: "#/components/schemas/Senlin"
    Message:
      description: The autoscaler's own message.
      type: object
      properties:
        cluster: *text
        action: {enum: [scale_out, scale_in, resize, replace, measure]}
        count: &count {type: [integer, "null"], minimum: 1}
        size: {type: integer, minimum: 0}
        nodes: {type: [string, array], items: *text, description: Ids or names.}
        host: *text
        outdated: {type: boolean}
        batch: {type: integer, minimum: 1}
        delete_first:
          type: boolean
          description: A `replace` deletes each old node before it creates the new one.
        metric: *text
        force: {type: boolean}
        id: *text
        time: {type: [string, number], description: RFC 3339 or epoch seconds.}
        policy: *text
        alarm: *text
        state: {enum: [firing, ok, no_data]}
        value: {type: number}
        reason: *text
    Alerts:
      description: A webhook of Alertmanager or Grafana.
      type: object
      required: [alerts]
      properties:
        truncatedAlerts: &whole {type: integer}
        alerts:
          type: array
          items:
            type: object
            required: [status, labels]
            properties:
              status: {enum: [firing, resolved]}
              labels:
                type: object
                properties:
                  {alertname: *text, cluster: *text, action: *text, count: *text, policy: *text}
              annotations: {type: object, properties: {summary: *text, value: *text}}
              values: {type: [object, "null"], additionalProperties: {type: number}}
    Aodh:
      description: A webhook of Aodh.
      type: object
      required: [alarm_id, current]
      properties:
        alarm_id: *text
        alarm_name: *text
        current: {enum: [alarm, ok, insufficient data]}
        reason: *text
        reason_data: {type: object, properties: {most_recent: {type: [number, "null"]}}}
    Notification:
      description: An oslo.messaging notification of Aodh's, or one that holds a Message.
      type: object
      required: [event_type, payload]
      properties:
        event_type: *text
        message_id: *text
        timestamp: *text
        payload:
          anyOf: [$ref: "#/components/schemas/Aodh", $ref: "#/components/schemas/Message"]
    Senlin:
      description: A body for a Senlin receiver. It needs a cluster's address.
      type: object
      properties:
        count: *count
        params: {type: [object, "null"], properties: {count: *count}}
    Cluster:
      description: If its record cannot be read, the numbers and `paused` are null.
      type: object
      required: [name, size, min_size, max_size, pending, paused, blocked, conditions]
      properties:
        name: *text
        size: &maybe_whole {type: [integer, "null"]}
        min_size: *maybe_whole
        max_size: {type: [integer, "null"], description: -1 means max_nodes_per_cluster.}
        pending: *maybe_whole
        paused: {type: [boolean, "null"]}
        blocked: &maybe_text {type: [string, "null"]}
        conditions: &conditions
          description: The worst first.
          type: array
          items: {$ref: "#/components/schemas/Condition"}
    Condition:
      description: A present trouble of a cluster. Later releases may add codes.
      type: object
      required: [code, severity, since, message, advice]
      properties:
        code:
          type: string
          examples:
            [fault, below_min, host_unreachable, listing_failing, listing_suspect, no_metric,
             no_capacity, creates_failing, deletes_failing, nodes_unhealthy, above_max, driver_busy]
        severity: {enum: [unsafe, warning]}
        since: &time {type: string, format: date-time}
        message: *text
        advice: *text
    Overview:
      type: object
      required: [clusters, unreadable, unreachable, unreachable_count, dropped]
      properties:
        clusters: &with_conditions
          type: array
          items:
            type: object
            required: [name, conditions]
            properties: {name: *text, conditions: *conditions}
        unreadable: *with_conditions
        unreachable_count: *whole
        unreachable:
          description: The ten hosts that listings have been unable to reach for longest.
          type: array
          items:
            type: object
            required: [host, unreachable_since]
            properties: {host: *text, unreachable_since: *time}
        dropped:
          description: >-
            Alarms that became no action, by fate. `overloaded` ones were for a cluster that
            no worker could step, and whose inbox was full.
          type: object
          required: [duplicate, unrouted, dead_letter, overloaded]
          additionalProperties: *whole
    Action:
      type: object
      required: [id, action, status, code, reason, count, received_at]
      properties:
        id: *text
        message_id: *maybe_text
        alarm: *maybe_text
        action: *text
        status: {enum: [pending, succeeded, partial, failed, rejected, skipped]}
        code: *text
        reason: *text
        count: *whole
        size_before: *maybe_whole
        size_after: *maybe_whole
        received_at: *time
        finished_at: {type: [string, "null"], format: date-time}
    Node:
      type: object
      required: [id, name, host, nodename, status, address, created_at, health, healthy]
      properties:
        id: *text
        name: *text
        host: *maybe_text
        nodename: *maybe_text
        cluster: *text
        status:
          enum: [creating, active, deleting, stray]
          description: A stray is a second copy of a node. It holds a claim, and is not in the size.
        health:
          enum: [healthy, unhealthy, unknown]
          description: Unknown while its host is unreachable.
        healthy: {type: boolean, description: False only if `health` is `unhealthy`.}
        protected: {type: boolean}
        outdated: {type: boolean}
        error: *maybe_text
        address: *maybe_text
        created_at: *time
