"""The RabbitMQ transport: kombu for alarms, and oslo.messaging for placement calls."""
