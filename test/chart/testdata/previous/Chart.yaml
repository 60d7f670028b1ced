apiVersion: v2
name: narwhal
description: A batch scheduler and admission controller that takes over an Apache YuniKorn release
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [scheduler, batch, gang-scheduling, yunikorn]
